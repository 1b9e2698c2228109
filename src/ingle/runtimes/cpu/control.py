"""Loops and branches among the workers' tasks. Each is a task whose arguments hold other tasks."""

from __future__ import annotations

import ctypes
import struct
import time
from collections.abc import Callable, Sequence

from ingle.engine.memory import Storage
from ingle.engine.runtime import ControlFlow
from ingle.runtimes.cpu.jit import Jit
from ingle.runtimes.cpu.workers import Workers, task

_SOURCE = """
; the function that runs tasks, its job, a counter or a bool, a number, and the length of the tasks
%Head = type { ptr, ptr, ptr, i64, i64 }

; Takes as many steps as the number says, and counts them.
define void @repeat(ptr %arguments, i64 %first, i64 %end) nounwind {
start:
  HEAD
  br label %step
step:
  %i = phi i64 [ 0, %start ], [ %next, %step ]
  %short = trunc i64 %i to i32
  store i32 %short, ptr %word
  call void %run(ptr %job, ptr %tasks, i64 %length)
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %number
  br i1 %more, label %step, label %done
done:
  ret void
}

; Takes steps while the bool is true, but no more than the number.
define void @repeat_while(ptr %arguments, i64 %first, i64 %end) nounwind {
start:
  HEAD
  br label %test
test:
  %i = phi i64 [ 0, %start ], [ %next, %step ]
  %flag = load i8, ptr %word
  %holds = icmp ne i8 %flag, 0
  %allowed = icmp slt i64 %i, %number
  %more = and i1 %holds, %allowed
  br i1 %more, label %step, label %done
step:
  call void %run(ptr %job, ptr %tasks, i64 %length)
  %next = add i64 %i, 1
  br label %test
done:
  ret void
}

; The false branch's tasks follow the true one's, and the number is their length.
define void @branch(ptr %arguments, i64 %first, i64 %end) nounwind {
  HEAD
  %flag = load i8, ptr %word
  %holds = icmp ne i8 %flag, 0
  %others = getelementptr i8, ptr %tasks, i64 %length
  %chosen = select i1 %holds, ptr %tasks, ptr %others
  %bytes = select i1 %holds, i64 %length, i64 %number
  call void %run(ptr %job, ptr %chosen, i64 %bytes)
  ret void
}
""".replace(
    "HEAD",
    """%head = load %Head, ptr %arguments, align 1
  %run = extractvalue %Head %head, 0
  %job = extractvalue %Head %head, 1
  %word = extractvalue %Head %head, 2
  %number = extractvalue %Head %head, 3
  %length = extractvalue %Head %head, 4
  %tasks = getelementptr %Head, ptr %arguments, i32 1""",
)

_HEAD = struct.Struct("5Q")
_FOR_EVER = 2**63 - 1
_SECONDS_IN_A_SLICE = 0.02
"""A `while_loop` that isn't being recorded comes back about this often, to let Ctrl-C in."""

_Work = Sequence[Callable[[], None]]


class CpuControlFlow(ControlFlow):
    """A body that calls Python, such as NumPy's sort, is stepped through by Python."""

    def __init__(self, workers: Workers, jit: Jit) -> None:
        self._workers = workers
        self._code = jit.link(jit.compile(_SOURCE), "repeat", "repeat_while", "branch")

    def _launch(self, name: str, word: Storage, number: int, *bodies: _Work) -> None:
        parts = [self._workers.as_tasks(each) for each in bodies]
        lists = [tasks for tasks, _ in filter(None, parts)]
        head = _HEAD.pack(*self._workers.entry, word.address, number, len(lists[0]))
        arguments = b"".join([head, *lists])
        is_parallel = any(each for _, each in filter(None, parts))
        self._workers.run(task(self._code[name], len(arguments)) + arguments, is_parallel)

    def repeat(self, work: _Work, counter: Storage, count: int) -> None:
        body, word = self._workers.record(work), ctypes.c_int32.from_address(counter.address)

        def in_python() -> None:
            for word.value in range(count):
                _call_all(body)

        if self._workers.as_tasks(body):
            self._launch("repeat", counter, count, body)
        else:
            self._workers.call(in_python)

    def repeat_while(self, work: _Work, flag: Storage) -> None:
        body, word = self._workers.record(work), ctypes.c_bool.from_address(flag.address)

        def in_python() -> None:
            while word.value:
                _call_all(body)

        if not self._workers.as_tasks(body):
            self._workers.call(in_python)
        elif self._workers.is_recording:
            self._launch("repeat_while", flag, _FOR_EVER, body)
        else:
            steps = 16
            while word.value:
                start = time.perf_counter()
                self._launch("repeat_while", flag, steps, body)
                steps *= 2 if time.perf_counter() - start < _SECONDS_IN_A_SLICE else 1

    def branch(self, flag: Storage, true: _Work, false: _Work) -> None:
        bodies = [self._workers.record(each) for each in (true, false)]
        word = ctypes.c_bool.from_address(flag.address)
        first, second = map(self._workers.as_tasks, bodies)
        if first and second:
            self._launch("branch", flag, len(second[0]), *bodies)
        else:
            self._workers.call(lambda: _call_all(bodies[not word.value]))


def _call_all(calls: _Work) -> None:
    for call in calls:
        call()
