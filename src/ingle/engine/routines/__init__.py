"""Which template runs an op on a compiled device, with what tiles and launches."""
