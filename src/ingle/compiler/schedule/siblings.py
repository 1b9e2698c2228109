"""Joins routines that apply different weights to one operand, so that they are one launch.

The joined call has the shared operand, then each one's weights, and lists them all as "siblings".
"""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.routine import Capabilities
from ingle.compiler.schedule.dag import DagNode, needed_by

_MOST_SIBLINGS = 4


def join_siblings(outputs: Sequence[DagNode], device: Capabilities) -> None:
    families: dict[tuple[type, DagNode], list[list[DagNode]]] = {}
    for result in needed_by(outputs):
        if result.op != "result" or not result.inputs[0].attr[0].joins_siblings:
            continue
        shared, *weights = (routine := result.inputs[0]).inputs
        if all(each.op == "input" for each in weights):
            joined = families.setdefault((type(routine.attr[0]), shared), [[]])
            buffers = 1 + sum(len(each.inputs[0].inputs) for each in (*joined[-1], result))
            if len(joined[-1]) == _MOST_SIBLINGS or buffers > device.target.max_buffers:
                joined.append([])
            joined[-1].append(result)
    for results in (each for joined in families.values() for each in joined if len(each) > 1):
        _join(results, device)


def _join(results: Sequence[DagNode], device: Capabilities) -> None:
    first, *others = routines = [each.inputs[0] for each in results]
    calls = tuple(each.attr[1] for each in routines)
    call = calls[0]._replace(
        inputs=(calls[0].inputs[0], *(spec for each in calls for spec in each.inputs[1:])),
        attr_items=(*calls[0].attr_items, ("siblings", calls)),
        outputs=tuple(each.output for each in calls),
    )
    weights = [weight for each in others for weight in each.inputs[1:]]
    for weight in weights:
        weight.order = min(weight.order, first.order - 0.5)
    first.inputs, first.attr = (*first.inputs, *weights), (device.implementation(call), call)
    for position, result in enumerate(results):
        result.inputs, result.attr = (first,), position
