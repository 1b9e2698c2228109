"""cuDNN itself, through its frontend: from a problem to an execution plan."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.errors import DeviceError
from ingle.core.signals import reraise_if_signalled
from ingle.engine.disk_cache import DiskCache
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Runtime
from ingle.runtimes.cuda.cudnn.problem import Problem

_DATA_TYPES = {dtypes.float16: "HALF", dtypes.bfloat16: "BFLOAT16", dtypes.float32: "FLOAT"}
_MOST_PLANS = 1024


class CudnnPlan(NamedTuple):
    launch: Launch
    """Its buffers are the inputs, the outputs and a workspace."""
    workspace_bytes: int


class Cudnn:
    def __init__(self, runtime: Runtime) -> None:
        import cudnn
        from cuda.pathfinder import load_nvidia_dynamic_lib

        for name in ("cudart", "nvrtc", "cublasLt"):  # cuDNN expects to find them loaded.
            load_nvidia_dynamic_lib(name)
        self._cudnn, self._runtime, self._disk = cudnn, runtime, DiskCache()
        self._types = {dtype: getattr(cudnn.data_type, name) for dtype, name in _DATA_TYPES.items()}
        with runtime.as_current():
            self._handle = cudnn.create_handle()
            cudnn.set_stream(self._handle, runtime.stream_number())
        self._lock = threading.Lock()
        """A handle serves one thread at a time, and any thread may ask what is supported."""
        versions = f"cuDNN {cudnn.backend_version()}, frontend {cudnn.__version__}"
        self._toolchain = f"{versions}, {runtime.toolchain}, {runtime.hardware()}"
        self.plan = cached(self._plan, _MOST_PLANS)

    def supports(self, problem: Problem) -> bool:
        """Whether cuDNN has an algorithm for it. Nothing is compiled."""
        with self._lock, self._runtime.as_current():
            try:
                self._candidates(problem)
            except self._cudnn.cudnnGraphNotSupportedError:
                return False
        return True

    def _candidates(self, problem: Problem) -> Any:
        """A graph that knows the algorithms to try, best first."""
        cudnn = self._cudnn
        graph = cudnn.pygraph(
            io_data_type=self._types[problem.outputs[0].dtype],
            intermediate_data_type=cudnn.data_type.FLOAT,
            compute_data_type=cudnn.data_type.FLOAT,
            handle=self._handle,
        )
        inputs = {
            name: graph.tensor(list(shape), list(strides), self._types[dtype], uid=uid)
            for uid, (name, (shape, strides, dtype)) in enumerate(problem.inputs, 1)
        }
        options = {name: list(x) if type(x) is tuple else x for name, x in problem.options}
        returned = getattr(graph, problem.method)(**inputs, **options)
        results = returned if len(problem.outputs) > 1 else [returned]
        outputs = zip(results, problem.outputs, strict=True)
        for uid, (tensor, (shape, strides, dtype)) in enumerate(outputs, len(inputs) + 1):
            tensor.set_output(True).set_dim(list(shape)).set_stride(list(strides))
            tensor.set_data_type(self._types[dtype])
            tensor.set_uid(uid)
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.deselect_numeric_notes([getattr(cudnn.numerical_note, n) for n in problem.refused])
        graph.check_support()
        return graph

    def _built(self, problem: Problem) -> Any:
        key = hashlib.sha256(f"{self._toolchain}\n{problem}".encode()).hexdigest()
        if stored := self._disk.get(key):
            graph = self._cudnn.pygraph(handle=self._handle)
            graph.deserialize(self._handle, list(stored))
            return graph
        graph = self._candidates(problem)
        graph.build_plans()
        self._disk.put(key, bytes(graph.serialize()))
        return graph

    def _plan(self, problem: Problem) -> CudnnPlan:
        with self._lock, self._runtime.as_current():
            try:
                graph = self._built(problem)
            except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError) as error:
                reraise_if_signalled(error)
                raise DeviceError(f"cuDNN has no plan for {problem}: {error}") from error
        held = self._runtime.hold(graph, lambda graph: None)  # Its kernels may still be running.
        uids = range(1, len(problem.inputs) + len(problem.outputs) + 1)
        execute, handle, lock = graph.execute, self._handle, self._lock

        def launch(buffers: Sequence[Storage], scalars: Sequence[Any], _: Any = held) -> None:
            addresses = {uid: buffers[uid - 1].address for uid in uids}
            with lock:
                execute(addresses, buffers[-1].address, handle)

        return CudnnPlan(launch, graph.get_workspace_size())


@functools.cache
def cudnn_for(runtime: Runtime) -> Cudnn | None:
    """`None` without the `cudnn` extra. It is loaded at its first use, since that is slow."""
    return Cudnn(runtime) if importlib.util.find_spec("cudnn") else None
