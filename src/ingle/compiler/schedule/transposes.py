"""Gives large transposes, and scans along rows, to routines: a fused kernel would gather them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ingle.compiler.routine import Capabilities, LayoutRules
from ingle.compiler.schedule.dag import VIEWS, Dag, DagNode, needed_by
from ingle.compiler.schedule.views import as_view
from ingle.core.symbolic import probably_less, surely_equal
from ingle.ir.op import Spec, primitive, private

_FEWEST_ELEMENTS = 1 << 15
_NARROWEST = 8
_Users = Mapping[DagNode, Sequence[DagNode]]


@private
@primitive()
def transposing_copy(x: Spec) -> Spec:
    """A strided operand in row-major order."""
    return x


@private
@primitive()
def transposing_scan(x: Spec, *, combine: str) -> Spec:
    """Along each row of a matrix."""
    return x


def store_transposes(outputs: Sequence[DagNode], dag: Dag, device: Capabilities) -> None:
    if device.target.is_gpu:  # Its fused kernels go by tiles.
        return
    nodes = needed_by(outputs)
    equals: dict[tuple[DagNode, tuple[int, ...]], list[DagNode]] = defaultdict(list)
    for node in nodes:
        if node.op == "permute" and _is_gathered(node):
            equals[node.inputs[0], node.attr["axes"]].append(node)
        elif node.op == "scan":
            _scan_by_squares(node, dag, device)
    if not equals:
        return
    users: dict[DagNode, list[DagNode]] = defaultdict(list)
    for node in needed_by(outputs):
        for operand in dict.fromkeys(node.inputs):
            users[operand].append(node)
    for same in equals.values():
        readers = [pair for node in same for pair in _readers(node, users)]
        if not all(_is_only_reduced(reader, users) for reader, _ in readers):
            _store(same[0], readers, dag, device)


def _scan_by_squares(node: DagNode, dag: Dag, device: Capabilities) -> None:
    """A fused scan has a row in each lane too, but gathers them."""
    (x,), (combine, pattern) = node.inputs, node.attr
    if [is_scanned for _, is_scanned in pattern] != [False, True]:
        return
    if probably_less(node.size, _FEWEST_ELEMENTS) or probably_less(pattern[1][0], _NARROWEST):
        return
    shape = tuple(size for size, _ in pattern)
    call = transposing_scan.call(Spec(shape, x.dtype), combine=combine)
    if isinstance(routine := device.implementation(call), LayoutRules):
        launch = dag.node("routine", [x], (), x.dtype, (routine, call))
        launch.order = node.order - 0.125
        node.op, node.inputs, node.attr = "result", (launch,), 0


def _is_gathered(node: DagNode) -> bool:
    if probably_less(node.size, _FEWEST_ELEMENTS):
        return False
    layout = as_view(node).layout
    axes = [axis for axis in zip(node.shape, layout.strides, strict=True) if axis[0] > 1]
    (length, step), contiguous = axes[-1], [size for size, by in axes if surely_equal(by, 1)]
    if not contiguous or any(surely_equal(step, each) for each in (-1, 0, 1)):
        return False
    return not (probably_less(length, _NARROWEST) or probably_less(contiguous[0], _NARROWEST))


def _readers(node: DagNode, users: _Users) -> list[tuple[DagNode, DagNode]]:
    """The fused ops and the copying reshapes that read all of a value, each with its operand."""
    found = []
    for user in users[node]:
        if user.op == "reshape" and as_view(user).base not in (user, node):
            found += _readers(user, users)
        elif user.op == "reshape" or user.op not in (*VIEWS, "routine", "gather"):
            found.append((user, node))
    return found


def _is_only_reduced(node: DagNode, users: _Users, depth: int = 3) -> bool:
    """A reduction's vectors can run along either axis."""
    if node.op in ("reduce", "scan") or not depth:
        return node.op in ("reduce", "scan")
    return bool(users[node]) and all(_is_only_reduced(x, users, depth - 1) for x in users[node])


def _store(
    node: DagNode,
    readers: Sequence[tuple[DagNode, DagNode]],
    dag: Dag,
    device: Capabilities,
) -> None:
    call = transposing_copy.call(Spec(node.shape, node.dtype))
    if not isinstance(routine := device.implementation(call), LayoutRules):
        return
    launch = dag.node("routine", [node], (), node.dtype, (routine, call))
    launch.order = node.order + 0.3
    (reader, _), *others = readers
    if reader.op == "copy" and not others and surely_equal(reader.size, node.size):
        reader.op, reader.inputs, reader.attr = "result", (launch,), 0
        return
    stored = dag.node("result", [launch], node.shape, node.dtype, 0)
    stored.order = node.order + 0.35
    for reader, operand in readers:
        shaped = stored
        if operand.op == "reshape":
            shaped = DagNode(
                "reshape", [stored], operand.shape, node.dtype, operand.attr, node.order + 0.4
            )
        reader.inputs = tuple(shaped if each is operand else each for each in reader.inputs)
