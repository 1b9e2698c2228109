"""Random whole programs, compared exactly with `ndarray`. `python -m tests.fuzz` runs many."""

from .programs import Program, check

__all__ = ["Program", "check"]
