"""Remote: a device in another process or machine, and the server that hosts it."""

from ingle.backends.remote.address import select
from ingle.backends.remote.client.backend import enumerate_devices, open_device

__all__ = ["enumerate_devices", "open_device", "select"]
