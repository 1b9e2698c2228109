"""Products of tiles, for templates that are written once for tensor cores, other GPUs and CPUs."""

from __future__ import annotations

from ingle.compiler.kernel.builder import Builder
from ingle.compiler.kernel.templates.tiles.plain import PlainUnit
from ingle.compiler.kernel.templates.tiles.sliced import SlicedUnit
from ingle.compiler.kernel.templates.tiles.tensor_cores import WarpgroupUnit, WarpUnit
from ingle.compiler.kernel.templates.tiles.unit import Matrix, Tile, Tiling, Unit
from ingle.compiler.kernel.templates.tiles.vector import VectorUnit

__all__ = ["Matrix", "Tile", "Tiling", "Unit", "unit_for"]

_UNITS: dict[str, type[Unit]] = {
    "vector": VectorUnit,
    "plain": PlainUnit,
    "sliced": SlicedUnit,
    "warp": WarpUnit,
    "warpgroup": WarpgroupUnit,
}


def unit_for(builder: Builder, tiling: Tiling) -> Unit:
    return _UNITS[tiling.kind](builder, tiling)
