"""Public names."""

__all__: list[str] = []
LAZY: dict[str, str] = {}
