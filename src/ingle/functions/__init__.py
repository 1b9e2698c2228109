"""The public functions, a file per chapter, with their decompositions and gradient rules."""

import importlib
import pkgutil


def load_every_chapter() -> None:
    """Declare every op, for a process that is told of ops by their names."""
    for chapter in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(chapter.name)
