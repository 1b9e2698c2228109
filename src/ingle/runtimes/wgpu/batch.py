"""Gathers dispatches into submissions, since submitting costs far more than a dispatch."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from ingle.core.errors import DeviceError
from ingle.core.signals import HeldSignals
from ingle.runtimes.wgpu.binding import api

_ARGUMENT_BYTES = 1 << 18


class Batch:
    """The commands that aren't submitted yet, and their kernels' arguments.

    Signals are held while a pass begins or ends, or a batch is submitted: an interruption there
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
        self._pass: Any = None
        self._pipeline: Any = None
        self._tasks = self._used = 0

    def encoder(self) -> Any:
        """For a command that is not a dispatch."""
        if self._encoder is None:
            self._encoder = self._device.create_command_encoder()
        if self._pass is not None:
            with HeldSignals():
                finished, self._pass, self._pipeline = self._pass, None, None
                finished.end()
        return self._encoder

    def write_timestamp(self, queries: Any, index: int) -> None:
        writes = {"query_set": queries, "end_of_pass_write_index": index}
        with HeldSignals():
            self.encoder().begin_compute_pass(timestamp_writes=writes).end()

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
        if self._pass is None:
            with HeldSignals():
                self._pass = self.encoder().begin_compute_pass()
        if pipeline is not self._pipeline:
            self._pipeline = None  # Unknown, should Ctrl-C land in the call.
            self._pass.set_pipeline(pipeline)
            self._pipeline = pipeline
        self._pass.set_bind_group(0, bind_group, (offset,))
        self._pass.dispatch_workgroups(*grid)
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
            commands = self.encoder().finish()
            self._send_arguments()
            self._device.queue.submit([commands])
            self.submissions += 1

    def submit(self) -> None:
        """A failed batch leaves unknown buffers unwritten, so it poisons the whole device."""
        if self._encoder is not None:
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
