"""Gathers dispatches into submissions, since submitting costs far more than a dispatch."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Sequence
from typing import Any

from ingle.core.errors import DeviceError
from ingle.core.signals import HeldSignals
from ingle.runtimes.wgpu.binding import api

_ARGUMENT_BYTES = 1 << 18


class Batch:
    """The commands that aren't submitted yet, and their kernels' arguments.

    Signals are held while a pass is encoded or a batch is submitted: an interruption there
    would lose the batch, and one that may have run can't be retried.
    """

    def __init__(self, device: Any, tasks_max: int) -> None:
        self._device, self.tasks_max = device, tasks_max
        self.submissions = 0
        usage = api.BufferUsage.UNIFORM | api.BufferUsage.COPY_DST
        self.arguments = device.create_buffer(size=_ARGUMENT_BYTES, usage=usage)
        self._staged = bytearray(_ARGUMENT_BYTES)
        self._sent = bytearray()
        self._alignment = max(device.limits["min-uniform-buffer-offset-alignment"], 16)
        self._failure: str | None = None
        self._reset()

    def _reset(self) -> None:
        self._encoder: Any = None
        self._dispatches: list[tuple[Any, Any, int, tuple[int, int]]] = []
        """Each one's pipeline, bind group, arguments' offset and grid, until they are encoded."""
        self._tasks = self._used = 0

    def encoder(self) -> Any:
        """For a command that is not a dispatch."""
        with HeldSignals() if self._dispatches else contextlib.nullcontext():
            return self._encoded()

    def _encoded(self) -> Any:
        if self._encoder is None:
            self._encoder = self._device.create_command_encoder()
        if self._dispatches:
            compute, current = self._encoder.begin_compute_pass(), None
            for pipeline, bind_group, offset, grid in self._dispatches:
                if pipeline is not current:
                    compute.set_pipeline(current := pipeline)
                compute.set_bind_group(0, bind_group, (offset,))
                compute.dispatch_workgroups(*grid)
            compute.end()
            self._dispatches = []
        return self._encoder

    def write_timestamp(self, queries: Any, index: int) -> None:
        writes = {"query_set": queries, "end_of_pass_write_index": index}
        with HeldSignals():
            self._encoded().begin_compute_pass(timestamp_writes=writes).end()

    def dispatch(
        self,
        pipeline: Any,
        bind_group: Any,
        grid: tuple[int, int],
        layout: struct.Struct,
        arguments: Sequence[Any],
    ) -> None:
        is_full = self._used + layout.size + self._alignment > _ARGUMENT_BYTES
        if is_full or self._tasks >= self.tasks_max:
            self.submit()
        offset = self._used
        layout.pack_into(self._staged, offset, *arguments)
        self._used += -(-layout.size // self._alignment) * self._alignment
        self._dispatches.append((pipeline, bind_group, offset, grid))
        self._tasks += 1

    def make_room(self, tasks: int) -> None:
        """Keep this many further dispatches in one submission, as far as `tasks_max` allows."""
        if self._tasks + tasks > self.tasks_max:
            self.submit()

    def _send_arguments(self) -> None:
        """Skip the costly write if the arguments are unchanged, as they often are in a loop."""
        staged = self._staged[: self._used]
        if not self._sent.startswith(staged):
            self._device.queue.write_buffer(self.arguments, 0, staged)
            self._sent = staged

    def _send(self) -> None:
        if self._failure is None:
            commands = self._encoded().finish()
            self._send_arguments()
            self._device.queue.submit([commands])
            self.submissions += 1

    def submit(self) -> None:
        """A failed batch leaves unknown buffers unwritten, so it poisons the whole device."""
        if self._encoder is not None or self._dispatches:
            with HeldSignals():
                try:
                    self._send()
                except BaseException as error:
                    self._failure = self._failure or str(error) or repr(error)
                    if not isinstance(error, Exception):
                        raise
                finally:
                    self._reset()
        if self._failure is not None:
            raise DeviceError(f"wgpu has lost work, so this device is unusable: {self._failure}")
