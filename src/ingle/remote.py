"""Host this machine's devices for programs that run elsewhere."""

from ingle import nn, optim  # noqa: F401  So that a server knows their ops.
from ingle.core.public import publish_all
from ingle.device import registry

registry.check_available("remote")

from ingle.backends.remote.server.server import Server  # noqa: E402

__all__ = ["Server"]
publish_all(globals())
