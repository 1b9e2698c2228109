"""A client's profile of a device that it shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ingle.device.backend import Backend
from ingle.device.kernel_log import KernelRecord
from ingle.device.streams import StreamId


class ClientProfile:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._token = backend.profile_start()
        self._resolve: Callable[[], Sequence[KernelRecord]] | None = None
        self._records: list[KernelRecord] | None = None

    def close(self) -> Callable[[], Sequence[KernelRecord]]:
        if self._resolve is None:
            self._resolve = self._backend.profile_end(self._token)
        return self._resolve

    def read(self) -> list[KernelRecord]:
        """This client's kernels, and those that name no stream."""
        if self._records is None:
            mine = (0, StreamId.current().value)
            self._records = [record for record in self.close()() if record.stream in mine]
        return self._records
