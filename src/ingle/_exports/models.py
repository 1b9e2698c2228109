"""Public names."""

__all__: list[str] = []
LAZY: dict[str, str] = {"nn": "ingle.nn", "optim": "ingle.optim", "store": "ingle.store"}
