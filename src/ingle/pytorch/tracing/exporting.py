"""One trace of a model by `torch.export`, and its translation."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind, OutputKind

from ingle.core.errors import IngleError, UnsupportedError
from ingle.pytorch.forms import Form
from ingle.pytorch.program import check_supported
from ingle.pytorch.tracing.decompositions import decompositions
from ingle.pytorch.tracing.examples import Example, Leaf, dtype_of, form_of, with_details
from ingle.pytorch.tracing.gradients import detach_untracked, tracing_custom_functions
from ingle.pytorch.tracing.graphs import Translator, traced
from ingle.pytorch.tracing.rewrites import simplify
from ingle.pytorch.tracing.sizes import fixed
from ingle.pytorch.translation import Variant

_TRACING = threading.Lock()
"""`torch.export` changes global state while it runs."""


class _Flattened(torch.nn.Module):  # type: ignore[misc]
    """A model that takes and gives flat tuples, so that PyTorch needn't know its classes."""

    def __init__(self, source: Any, example: Example, note: Callable[[Any], None]) -> None:
        super().__init__()
        self.source, self._call, self._note = source, example.call, note

    def forward(self, *leaves: Any) -> tuple[Any, ...]:
        results: list[Leaf] = []
        before = _loose_tensors(self)
        form = form_of(self._call(self.source, leaves), results, "the result")
        after = _loose_tensors(self)
        self._note((form, {name for name, x in before.items() if after.get(name) is not x}))
        return tuple(leaf.value for leaf in results)


def _loose_tensors(model: Any) -> dict[str, torch.Tensor]:
    """The attributes that are tensors, but neither parameters nor buffers."""
    return {
        f"{path}.{name}": x
        for path, module in model.named_modules()
        for name, x in vars(module).items()
        if isinstance(x, torch.Tensor)
    }


class Trace(NamedTuple):
    exported: Any
    results: Form

    def is_like(self, other: Trace) -> bool:
        ours, theirs = self.exported.constants, other.exported.constants
        is_same_graph = self.results == other.results and _text(self) == _text(other)
        return is_same_graph and all(_is_same(x, theirs.get(name)) for name, x in ours.items())


def _text(trace: Trace) -> list[Any]:
    modules = trace.exported.graph_module.modules()
    return [*(each.code for each in modules), trace.exported._guards_code]


def _is_same(x: Any, y: Any) -> bool:
    if not (isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor)):
        return False
    return x is y or (x.dtype is y.dtype and x.device == y.device and torch.equal(x, y))


@contextlib.contextmanager
def _exporting(model_name: str) -> Iterator[None]:
    try:
        with _TRACING, warnings.catch_warnings(), torch.inference_mode(False), torch.enable_grad():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's own use.
            warnings.filterwarnings("ignore", "The tensor attribute")  # `exported` checks those.
            yield
    except (IngleError, MemoryError):
        raise
    except Exception as error:
        summary = " ".join(str(error).strip().splitlines()[:3])
        raise UnsupportedError(
            f"from_torch: torch.export can't trace {model_name}: {type(error).__name__}: {summary}"
        ) from error


def _input(leaf: Leaf) -> Any:
    """A tensor of its own: PyTorch would take one that is passed twice for one input."""
    if not isinstance(leaf.value, torch.Tensor):
        return leaf.value
    return leaf.value.detach().clone(memory_format=torch.contiguous_format)


def _dynamic(leaf: Leaf) -> Any:
    if leaf.dynamic != "auto":
        return leaf.dynamic
    return [torch.export.Dim.AUTO if size > 1 else None for size in leaf.value.shape]


def exported(module: Any, example: Example) -> Trace:
    notes: list[tuple[Form, set[str]]] = []
    dynamic = tuple(map(_dynamic, example.leaves))
    with _exporting(type(module).__name__), tracing_custom_functions():
        program = torch.export.export(
            _Flattened(module, example, notes.append),
            tuple(map(_input, example.leaves)),
            dynamic_shapes={"leaves": dynamic} if any(dynamic) else None,
            strict=False,
        )
        detach_untracked(program.graph_module)
    results, replaced = notes[-1]
    read = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    for spec in program.graph_signature.input_specs:
        if spec.target in replaced and spec.arg.name in read:
            raise UnsupportedError(
                f"from_torch: the model reads {spec.target.removeprefix('source.')} and then "
                "replaces it, which a trace would forget; make it a buffer"
            )
    return Trace(program, results)


def translated(
    trace: Trace, example: Example, places: Mapping[str, tuple[int, str]], constants: list[Any]
) -> tuple[Variant, Form]:
    """The variant, and the form of its arguments. Tensors that have no place join `constants`."""
    with _exporting("the model"):
        program = trace.exported.run_decompositions(dict(decompositions()))
    simplify(program.graph)
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    placed, lifted, given, tokens = {}, {}, [], []
    for spec in program.graph_signature.input_specs:
        node, name = nodes[spec.arg.name], (spec.target or "").removeprefix("source.")
        if spec.kind is InputKind.USER_INPUT:
            given.append(node)
        elif spec.kind is InputKind.TOKEN:
            tokens.append(node)
        elif name in places:
            placed[node] = places[name]
        else:
            lifted[node] = _number_in(constants, name, program.constants[spec.target])
    names = {node.name: leaf.name for node, leaf in zip(given, example.leaves, strict=True)}
    translator = Translator(program.graph_module, names)
    translator.inputs = [*placed, *lifted, *given]
    translator.slots |= dict.fromkeys(tokens)
    if shapes := _shape_environment(given):
        translator.sizes.check_inputs(shapes, program.range_constraints)
    variant = Variant(
        translator.program(program.graph.output_node().args[0][len(tokens) :]),
        tuple(placed.values()),
        tuple(lifted.values()),
        _updates(program.graph_signature, [node.name for node in translator.inputs]),
        trace.results,
    )
    check_supported("from_torch", variant.program)
    return variant, with_details(example.signature.arguments, map(_detail, given))


def _number_in(constants: list[Any], name: str, x: Any) -> int:
    if not isinstance(x, torch.Tensor):
        raise UnsupportedError(f"from_torch: {name} is a {type(x).__name__}, and not a tensor")
    for number, known in enumerate(constants):
        if known is x:
            return number
    constants.append(x)
    return len(constants) - 1


def _shape_environment(nodes: list[Any]) -> Any:
    values = map(traced, nodes)
    sizes = (size for x in values for size in getattr(x, "shape", (x,)))
    return next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)


def _updates(signature: Any, inputs: list[str]) -> tuple[int, ...]:
    """The graph's first outputs are the new values of these inputs."""
    by_target = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    others = OutputKind.USER_OUTPUT, OutputKind.TOKEN
    updated = [spec for spec in signature.output_specs if spec.kind not in others]
    return tuple(inputs.index(by_target[spec.target]) for spec in updated)


def _detail(node: Any) -> Any:
    x = traced(node)
    return (dtype_of(x), tuple(map(fixed, x.shape))) if isinstance(x, torch.Tensor) else None
