"""Devices, the protocol that their backends follow, and how those are found and configured."""
