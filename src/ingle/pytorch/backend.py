"""The backend of `torch.compile`. PyTorch finds `compile_graph` through an entry point.

AOTAutograd gives functional graphs for the forward and backward passes. Each runs as a program, on
PyTorch's own memory where the device can use it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

import ingle
from ingle.core import host_state
from ingle.core.errors import ArgumentError
from ingle.core.shapes import inverse_permutation
from ingle.device.device import Device, as_device
from ingle.device.records import CUDA, HOST, ROCM
from ingle.pytorch.aten import TABLE
from ingle.pytorch.aten.host import READING
from ingle.pytorch.aten.table import copied_to
from ingle.pytorch.program import Runner, check_supported
from ingle.pytorch.tracing.decompositions import decompositions, name_of
from ingle.pytorch.tracing.graphs import Translator, arguments_of, is_view, memory_order, traced
from ingle.pytorch.tracing.sizes import SYMBOLIC
from ingle.tensor.aliases import unshared_handle
from ingle.tensor.indexing import permuted
from ingle.tensor.tensor import Tensor, make

_SEEDING = threading.RLock()


def compile_graph(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """The only option is "device". A `mode` tunes PyTorch's own compiler, so it is ignored."""
    options = dict(options or {})
    chosen = options.pop("device", None)
    if options:
        raise ArgumentError(f'torch.compile: Ingle\'s only option is "device", not {list(options)}')
    device = _device_beside(example_inputs, graph) if chosen is None else as_device(chosen).inner()
    compiler = functools.partial(_compiled, device)
    backend = aot_autograd(
        fw_compiler=compiler, decompositions=decompositions(), partition_fn=_partitioned
    )
    return backend(graph, example_inputs)


def _device_beside(inputs: Sequence[Any], graph: fx.GraphModule) -> Device:
    """The device that shares memory with the graph's tensors: the default one, if it does."""
    values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
    gpu = next((x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda), None)
    default = Device.default().inner()
    if gpu is None:
        return default if default._backend.place == HOST else Device.cpu()
    return Device.rocm(gpu.index) if torch.version.hip else Device.cuda(gpu.index)


def _partitioned(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Split forward from backward, saving nothing for operands that Ingle's functions don't use."""
    for node in joint.graph.nodes:
        if name_of(node.target).endswith("backward") and name_of(node.target) in TABLE:
            parameters = inspect.signature(TABLE[name_of(node.target)]).parameters
            for at, (name, _) in enumerate(zip(parameters, node.args, strict=False)):
                if name.startswith("_"):
                    node.update_arg(at, None)
    joint.graph.eliminate_dead_code()
    joint.recompile()
    return min_cut_rematerialization_partition(joint, *args, **kwargs)


def _compiled(device: Device, module: fx.GraphModule, _inputs: Any) -> Callable[..., Any]:
    views, results = _views_at_the_end(module.graph)
    call = _Call(module, results, device)

    def run(inputs: list[Any]) -> Any:
        return views(*inputs, *call(inputs))

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _views_at_the_end(graph: fx.Graph) -> tuple[fx.GraphModule, list[fx.Node]]:
    """A graph from the inputs and Ingle's results to the outputs, and the nodes of those results.

    PyTorch takes the last views itself, so that they alias and have the strides that it expects.
    """
    views, pending = set(), list(graph.output_node().all_input_nodes)
    results: dict[fx.Node, None] = {}
    while pending:
        node = pending.pop()
        if node.op == "call_function" and is_view(node) and node not in views:
            views.add(node)
            pending += node.all_input_nodes
        elif node.op != "placeholder" and node not in views:
            results[node] = None
    tail = fx.Graph()
    copies = {x: tail.placeholder(x.name) for x in (*graph.find_nodes(op="placeholder"), *results)}
    for node in graph.nodes:
        if node in views or node.op == "output":
            copies[node] = tail.node_copy(node, copies.__getitem__)
    return fx.GraphModule(torch.nn.Module(), tail), list(results)


class _Call:
    """Runs part of a graph on PyTorch's tensors."""

    def __init__(self, module: fx.GraphModule, results: list[fx.Node], device: Device) -> None:
        translator = Translator(module)
        program = translator.program(results)
        check_supported("torch.compile", program)
        self._device, self._runner = device, Runner(program)
        read = {slot for step in program.steps for slot in step.operands} | set(program.outputs)
        self._is_read = [slot in read for slot in range(1, program.inputs + 1)]
        self._layouts = [_layout(traced(node)) for node in results]
        nodes = [node for each in module.modules() for node in each.graph.nodes]
        self._is_random = any(map(_draws, nodes))
        is_symbolic = any(isinstance(traced(node), SYMBOLIC) for node in nodes)
        is_fixed = not is_symbolic and READING not in program.ops()
        self._run = ingle.jit(self._results) if is_fixed else self._results

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(inputs, self._is_read, strict=True)
        operands = [self._imported(x) if is_read else None for x, is_read in pairs]
        with _seeded_by_torch(self._device) if self._is_random else contextlib.nullcontext():
            results = self._run(*operands)
        self._device.flush()
        return [_exported(*each) for each in zip(results, self._layouts, strict=True)]

    @host_state.unwatched  # It depends on its operands alone.
    def _results(self, *operands: Any) -> list[Any]:
        results = zip(self._runner(self._device, *operands), self._layouts, strict=True)
        return [
            permuted(x, layout[0]) if isinstance(x, Tensor) and x.ndim == len(layout[0]) else x
            for x, layout in results
        ]

    def _imported(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        if x.__dlpack_device__() == self._device._backend.place:
            return ingle.from_dlpack(x.detach().resolve_conj().resolve_neg(), device=self._device)
        return copied_to(self._device, x)


def _draws(node: fx.Node) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_random and arguments_of(node).get("dropout_p") != 0


def _layout(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return None
    order = memory_order(value)
    return order, inverse_permutation(order), value.dtype, value.device


def _exported(x: Any, layout: Any) -> Any:
    """A result with the strides that PyTorch expects. Its axes arrive in the order of memory."""
    if not isinstance(x, Tensor):
        return x
    _, axes, dtype, device = layout
    # PyTorch takes each result for new memory, but it may be an input's or an earlier result's.
    x = make(x._type, unshared_handle(x))
    is_on_gpu = device.type == "cuda" and x.device._backend.place[0] in (CUDA, ROCM)
    found = torch.from_dlpack(x if is_on_gpu else x.__dlpack__(dl_device=HOST, max_version=(1, 0)))
    if x.ndim != len(axes):  # Attention's mask, in the place of a seed.
        return found.to(device)
    return found.to(device, dtype).contiguous().permute(axes)


@contextlib.contextmanager
def _seeded_by_torch(device: Device) -> Iterator[None]:
    """`torch.manual_seed` and checkpointing expect draws to follow PyTorch's generator."""
    generator = device._backend.generator
    with _SEEDING:
        state = generator.seed, generator.draws, generator.forks
        generator.restore(int(torch.randint(2**63 - 1, (), device="cpu")), 0)
        try:
            yield
        finally:
            generator.restore(*state)
