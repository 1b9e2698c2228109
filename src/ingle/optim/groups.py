"""An optimizer's groups of parameters, as programs give them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ingle.core.errors import ArgumentError, ArgumentTypeError
from ingle.tensor.tensor import Tensor

Group: TypeAlias = dict[str, Any]
Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]


def as_groups(name: str, parameters: Parameters, defaults: Group) -> list[Group]:
    if isinstance(parameters, Tensor | Mapping) or not isinstance(parameters, Iterable):
        raise ArgumentTypeError(
            f"{name}: needs a list of tensors or of groups, such as model.parameters(), "
            f"not a {type(parameters).__name__}"
        )
    given: list[Any] = list(parameters)
    if not all(isinstance(each, Mapping) for each in given):
        given = [{"params": given}]
    groups = [as_group(name, each, defaults) for each in given]
    check_parameters(name, groups)
    return groups


def check_parameters(name: str, groups: list[Group]) -> None:
    tensors = [each for group in groups for each in listed(group)]
    for each in tensors:
        if not isinstance(each, Tensor) or each.dtype.kind != "float":
            found = each.dtype if isinstance(each, Tensor) else type(each).__name__
            raise ArgumentTypeError(f"{name}: parameters are float tensors, not {found}")
    if not tensors:
        raise ArgumentError(f"{name}: there are no parameters to optimize")
    if len(set(map(id, tensors))) < len(tensors):
        raise ArgumentError(f"{name}: a parameter is given more than once")


def listed(group: Group) -> list[Any]:
    """A group's parameters, which become a list if they were one tensor or an iterator."""
    if type(given := group.get("params", ())) is not list:
        given = group["params"] = [given] if isinstance(given, Tensor) else list(given)
    return given


def as_group(name: str, given: Mapping[str, Any], defaults: Group) -> Group:
    if "params" not in given or given.keys() - {"params", *defaults}:
        raise ArgumentError(
            f"{name}: a group has 'params' and any of {list(defaults)}, not {list(given)}"
        )
    return {**defaults, **given, "params": list(listed(dict(given)))}
