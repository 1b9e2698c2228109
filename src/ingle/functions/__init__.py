"""The public functions, by chapter, with their decompositions and gradient rules.

A chapter imports only earlier ones: `shape`, `creation`, `elementwise`, `reduce`, `linalg`,
`repetition`, `random`, `multinomial`, then `signal`, `neural` and `quantized`. All of them may use
the checks in `arguments` and the working dtypes in `precision`.
"""

import importlib
import pkgutil


def load_every_chapter() -> None:
    """Declare every op, for a process that is told of ops by their names."""
    for chapter in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(chapter.name)
