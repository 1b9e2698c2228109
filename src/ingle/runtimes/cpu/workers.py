"""A thread pool that splits a kernel's groups into pieces, and runs them on every core.

Handing work over through Python would cost a fifth of a millisecond, so the workers wait in
native code, without the GIL. They take pieces from one counter, as does the launching thread, so
a launch never depends on a worker being awake. After a moment with no work they sleep, on one of
Python's own locks, which are portable and need no GIL.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ingle.runtimes.cpu.cores import thread_count
from ingle.runtimes.cpu.jit import Jit

_NANOSECONDS_BEFORE_SLEEP = 300_000
"""How long an idle worker spins: longer than the Python between two launches, or a wake-up."""

# The job's fields are set before `left`, and stay until `done` has counted every piece.
_SOURCE = """
; left, done, kernel, arguments, groups, groups in a piece, pieces, the functions that yield and
; that acquire and release a lock, the workers, and their count
%Job = type { i64, i64, ptr, ptr, i64, i64, i64, ptr, ptr, ptr, ptr, i64 }
; whether it is asleep, and the lock that it sleeps on
%Worker = type { i64, ptr }
; kernel, arguments, and the three counts
%Task = type { ptr, ptr, [3 x i64] }

define internal i1 @take_piece(ptr %job) nounwind {
  %left = load atomic i64, ptr %job acquire, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %none
claim:
  %fewer = sub i64 %left, 1
  %swap = cmpxchg ptr %job, i64 %left, i64 %fewer acq_rel acquire
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %work, label %busy
work:
  %fields = load %Job, ptr %job
  %kernel = extractvalue %Job %fields, 2
  %arguments = extractvalue %Job %fields, 3
  %groups = extractvalue %Job %fields, 4
  %size = extractvalue %Job %fields, 5
  %pieces = extractvalue %Job %fields, 6
  %piece = sub i64 %pieces, %left
  %first = mul i64 %piece, %size
  %next = add i64 %first, %size
  %end = call i64 @llvm.smin.i64(i64 %next, i64 %groups)
  call void %kernel(ptr %arguments, i64 %first, i64 %end)
  %done = getelementptr %Job, ptr %job, i32 0, i32 1
  %before = atomicrmw add ptr %done, i64 1 release
  br label %busy
busy:
  ret i1 true
none:
  %at = getelementptr %Job, ptr %job, i32 0, i32 7
  %yield = load ptr, ptr %at
  call void %yield()
  ret i1 false
}

define internal i64 @nanoseconds() nounwind {
  %time = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %time
  %base = call i32 @timespec_get(ptr %time, i32 1)
  %both = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %both, 0
  %rest = extractvalue [2 x i64] %both, 1
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %rest
  ret i64 %sum
}

define void @serve(ptr %job, ptr %worker, i64 %patience) nounwind {
start:
  br label %ready
ready:
  %since = call i64 @nanoseconds()
  br label %poll
poll:
  %worked = call i1 @take_piece(ptr %job)
  br i1 %worked, label %ready, label %idle
idle:
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %stay = icmp ult i64 %waited, %patience
  br i1 %stay, label %poll, label %rest
rest:
  ; Set the flag, then look again: a job posted meanwhile either sees the flag or is seen here.
  store atomic i64 1, ptr %worker seq_cst, align 8
  %left = load atomic i64, ptr %job seq_cst, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %cancel, label %sleep
cancel:
  %flag = atomicrmw xchg ptr %worker, i64 0 seq_cst
  %released = icmp eq i64 %flag, 0
  br i1 %released, label %sleep, label %ready
sleep:
  %acquire.at = getelementptr %Job, ptr %job, i32 0, i32 8
  %acquire = load ptr, ptr %acquire.at
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock = load ptr, ptr %lock.at
  %acquired = call i32 %acquire(ptr %lock, i32 1)
  br label %ready
}

; Wakes the first `wanted` workers.
define internal void @wake(ptr %job, i64 %wanted) nounwind {
start:
  %release.at = getelementptr %Job, ptr %job, i32 0, i32 9
  %workers.at = getelementptr %Job, ptr %job, i32 0, i32 10
  %count.at = getelementptr %Job, ptr %job, i32 0, i32 11
  %release = load ptr, ptr %release.at
  %workers = load ptr, ptr %workers.at
  %count = load i64, ptr %count.at
  %end = call i64 @llvm.smin.i64(i64 %wanted, i64 %count)
  br label %loop
loop:
  %i = phi i64 [ 0, %start ], [ %next, %look ], [ %next, %claim ], [ %next, %signal ]
  %next = add i64 %i, 1
  %more = icmp slt i64 %i, %end
  br i1 %more, label %look, label %done
look:
  %worker = getelementptr %Worker, ptr %workers, i64 %i
  %seen = load atomic i64, ptr %worker seq_cst, align 8
  %awake = icmp eq i64 %seen, 0
  br i1 %awake, label %loop, label %claim
claim:
  %flag = atomicrmw xchg ptr %worker, i64 0 seq_cst
  %cancelled = icmp eq i64 %flag, 0
  br i1 %cancelled, label %loop, label %signal
signal:
  %lock.at = getelementptr %Worker, ptr %worker, i32 0, i32 1
  %lock = load ptr, ptr %lock.at
  call void %release(ptr %lock)
  br label %loop
done:
  ret void
}

define internal void @share(ptr %job, %Task %task) nounwind {
start:
  %kernel = extractvalue %Task %task, 0
  %arguments = extractvalue %Task %task, 1
  %counts = extractvalue %Task %task, 2
  %groups = extractvalue [3 x i64] %counts, 0
  %pieces = extractvalue [3 x i64] %counts, 2
  %single = icmp eq i64 %pieces, 1
  br i1 %single, label %alone, label %post
alone:
  call void %kernel(ptr %arguments, i64 0, i64 %groups)
  ret void
post:
  %done = getelementptr %Job, ptr %job, i32 0, i32 1
  %kernel.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %arguments.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %counts.at = getelementptr %Job, ptr %job, i32 0, i32 4
  store i64 0, ptr %done
  store ptr %kernel, ptr %kernel.at
  store ptr %arguments, ptr %arguments.at
  store [3 x i64] %counts, ptr %counts.at
  store atomic i64 %pieces, ptr %job seq_cst, align 8
  %helpers = sub i64 %pieces, 1
  call void @wake(ptr %job, i64 %helpers)
  br label %check
check:
  %finished = load atomic i64, ptr %done acquire, align 8
  %all = icmp eq i64 %finished, %pieces
  br i1 %all, label %end, label %help
help:
  %worked = call i1 @take_piece(ptr %job)
  br label %check
end:
  ret void
}

; Each task in the list is followed by its arguments. Its second field is their length.
define void @run(ptr %job, ptr %tasks, i64 %length) nounwind {
start:
  br label %next
next:
  %offset = phi i64 [ 0, %start ], [ %following, %next ]
  %at = getelementptr i8, ptr %tasks, i64 %offset
  %listed = load %Task, ptr %at, align 1
  %arguments = getelementptr %Task, ptr %at, i32 1
  %task = insertvalue %Task %listed, ptr %arguments, 1
  call void @share(ptr %job, %Task %task)
  %own = extractvalue %Task %listed, 1
  %bytes = ptrtoint ptr %own to i64
  %head = add i64 %offset, 40
  %following = add i64 %head, %bytes
  %more = icmp slt i64 %following, %length
  br i1 %more, label %next, label %end
end:
  ret void
}

; A kernel whose groups are bytes.
define void @copy(ptr %arguments, i64 %first, i64 %end) nounwind {
  %both = load [2 x ptr], ptr %arguments, align 1
  %target = extractvalue [2 x ptr] %both, 0
  %source = extractvalue [2 x ptr] %both, 1
  %to = getelementptr i8, ptr %target, i64 %first
  %from = getelementptr i8, ptr %source, i64 %first
  %count = sub i64 %end, %first
  call void @llvm.memmove.p0.p0.i64(ptr %to, ptr %from, i64 %count, i1 false)
  ret void
}

declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare i32 @timespec_get(ptr, i32)
declare i64 @llvm.smin.i64(i64, i64)
"""

_POINTER = ctypes.c_void_p
_RUN = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_char_p, ctypes.c_int64)
_SERVE = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, ctypes.c_int64)
_new_lock = ctypes.PYFUNCTYPE(_POINTER)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_TASK = struct.Struct("5Q")
_ADDRESSES = struct.Struct("2Q")
_BYTES_IN_A_PIECE = 1 << 19
_PIECES_PER_THREAD = 8


def task(kernel: int, argument_bytes: int, groups: int = 1, pieces: int = 1) -> bytes:
    """The header that precedes a kernel's packed arguments. `pieces` is rounded to fit."""
    size = max(-(-groups // max(pieces, 1)), 1)
    return _TASK.pack(kernel, argument_bytes, groups, size, max(-(-groups // size), 1))


def _leak(*objects: Any) -> None:
    """The workers still use them while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def _yield_function() -> Any:
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


class Workers:
    def __init__(self, jit: Jit) -> None:
        self.count = thread_count()
        self._code = jit.link(jit.compile(_SOURCE), "serve", "run", "copy")
        self._run, self._serve = _RUN(self._code["run"]), _SERVE(self._code["serve"])
        self._recorded: list[Any] | None = None
        self._job = (ctypes.c_int64 * 12)()
        functions = _yield_function(), _acquire, ctypes.pythonapi.PyThread_release_lock
        self._job[7:10] = [ctypes.cast(each, _POINTER).value or 0 for each in functions]
        self._started = False
        _leak(self._code, self._job, jit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._started = False

    def pieces(self, wanted: int) -> int:
        """Up to several for each thread, so that a stalled thread delays little of the work."""
        return 1 if self.count == 1 else min(max(wanted, 1), _PIECES_PER_THREAD * self.count)

    def run(self, tasks: bytes, is_parallel: bool) -> None:
        """Run each `task` in turn. `is_parallel` says that one of them has several pieces."""
        if self._recorded is not None:
            self._recorded.append((tasks, is_parallel))
            return
        if is_parallel and not self._started:
            self._start()
        self._run(self._job, tasks, len(tasks))

    def call(self, function: Callable[[], None]) -> None:
        """Run Python code in its turn among the tasks."""
        if self._recorded is None:
            function()
        else:
            self._recorded.append(function)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        pieces = self.pieces(nbytes // _BYTES_IN_A_PIECE)
        head = task(self._code["copy"], _ADDRESSES.size, nbytes, pieces)
        self.run(head + _ADDRESSES.pack(target, source), pieces > 1)

    def record(self, work: Sequence[Callable[[], None]]) -> list[Callable[[], None]]:
        """What `work` would run, with consecutive native tasks joined into one call."""
        recorded: list[Any] = []
        outer, self._recorded = self._recorded, recorded
        try:
            for start in work:
                start()
        finally:
            self._recorded = outer
        calls: list[Callable[[], None]] = []
        for is_python, stretch in itertools.groupby(recorded, callable):
            if is_python:
                calls += stretch
            else:
                tasks, shared = zip(*stretch, strict=True)
                calls.append(functools.partial(self.run, b"".join(tasks), any(shared)))
        return calls

    @property
    def is_recording(self) -> bool:
        return self._recorded is not None

    @property
    def entry(self) -> tuple[int, int]:
        """The addresses of the native `run` and of its job, for a task that runs other tasks."""
        return self._code["run"], ctypes.addressof(self._job)

    def as_tasks(self, recorded: Sequence[Any]) -> tuple[bytes, bool] | None:
        """The arguments of `run` for what `record` gave, unless that calls Python."""
        is_native = len(recorded) == 1 and getattr(recorded[0], "func", None) == self.run
        return recorded[0].args if is_native else None

    def _start(self) -> None:
        workers = (ctypes.c_int64 * 2 * (self.count - 1))()
        _leak(workers)
        for worker in workers:
            worker[1] = _new_lock()
            _acquire(worker[1], 1)
        self._job[10:12] = [ctypes.addressof(workers), len(workers)]
        self._started = True
        for worker in workers:
            arguments = self._job, worker, _NANOSECONDS_BEFORE_SLEEP
            threading.Thread(
                target=self._serve, args=arguments, name="ingle-cpu", daemon=True
            ).start()
