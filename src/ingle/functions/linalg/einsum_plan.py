"""The steps of an `einsum`. They follow from its subscripts and shapes, so they are found once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ingle.core.cache import cached
from ingle.core.shapes import Shape
from ingle.functions.linalg.einsum_notation import parse


class Start(NamedTuple):
    """Leaves an operand one axis for each label, and none that broadcasts."""

    diagonals: tuple[tuple[int, int], ...]
    """Each pair of axes in turn becomes one last axis."""
    shape: Shape


class Arrangement(NamedTuple):
    """A sum over some axes, then a permutation, then a reshape."""

    summed: Shape
    order: Shape
    shape: Shape


class Product(NamedTuple):
    """Two operands as batches of matrices. The result takes the first one's place."""

    first: int
    second: int
    left: Arrangement
    right: Arrangement
    has_inner_axis: bool
    shape: Shape


class Plan(NamedTuple):
    starts: tuple[Start, ...]
    products: tuple[Product, ...]
    end: Arrangement


def _start(labels: str, shape: Shape, sizes: dict[str, int]) -> tuple[Start, str]:
    own, diagonals = dict(zip(labels, shape, strict=True)), []
    for label in own:
        while labels.count(label) > 1:
            first, second = labels.index(label), labels.rindex(label)
            diagonals.append((first, second))
            labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    labels = "".join(label for label in labels if own[label] == sizes[label])
    return Start(tuple(diagonals), tuple(sizes[label] for label in labels)), labels


def _arranged(labels: str, groups: Sequence[Sequence[str]], sizes: dict[str, int]) -> Arrangement:
    """With an axis for each group of labels, and summed over the others."""
    wanted = [label for group in groups for label in group]
    kept = [label for label in labels if label in wanted]
    return Arrangement(
        tuple(axis for axis, label in enumerate(labels) if label not in wanted),
        tuple(map(kept.index, wanted)),
        tuple(math.prod(sizes[label] for label in group) for group in groups),
    )


def _needed_after(pair: tuple[int, int], terms: Sequence[str], result: str) -> Collection[str]:
    """The labels that must outlive the product of two operands."""
    return set(result).union(*(term for i, term in enumerate(terms) if i not in pair))


def _next_product(terms: Sequence[str], result: str, sizes: dict[str, int]) -> tuple[Product, str]:
    """The one with the smallest result, and that result's labels."""

    def size(pair: tuple[int, int]) -> int:
        needed = _needed_after(pair, terms, result)
        return math.prod(sizes[c] for c in set(terms[pair[0]] + terms[pair[1]]) if c in needed)

    pair = min(itertools.combinations(range(len(terms)), 2), key=size)
    a, b, needed = terms[pair[0]], terms[pair[1]], _needed_after(pair, terms, result)
    batch, inner = ([c for c in a if c in b and (c in needed) is each] for each in (True, False))
    rows, columns = ([c for c in x if c not in y and c in needed] for x, y in ((a, b), (b, a)))
    left = _arranged(a, (batch, rows, inner), sizes)
    right = _arranged(b, (batch, inner, columns), sizes)
    labels = "".join(batch + rows + columns)
    return Product(*pair, left, right, bool(inner), tuple(sizes[c] for c in labels)), labels


@cached
def plan_for(subscripts: str, shapes: tuple[Shape, ...]) -> Plan:
    written, result = parse(subscripts, shapes)
    every = [pair for each in map(zip, written, shapes) for pair in each]
    sizes = dict(every) | {label: size for label, size in every if size != 1}
    started = [_start(*each, sizes) for each in zip(written, shapes, strict=True)]
    terms, products = [labels for _, labels in started], []
    while len(terms) > 1:
        product, labels = _next_product(terms, result, sizes)
        terms[product.first] = labels
        del terms[product.second]
        products.append(product)
    starts = tuple(start for start, _ in started)
    return Plan(starts, tuple(products), _arranged(terms[0], result, sizes))
