"""The public functions, a file per chapter, with their decompositions and gradient rules."""

import importlib
import pkgutil


def load_primitive_rules() -> None:
    """These chapters, and those that they import, give the primitives their gradients."""
    for chapter in ("arithmetic", "complex_numbers", "products", "statistics", "transcendental"):
        importlib.import_module(f"{__name__}.{chapter}")


def load_every_chapter() -> None:
    """Declare every op, for a process that is told of ops by their names."""
    for chapter in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(chapter.name)
