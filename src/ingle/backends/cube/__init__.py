"""The compiled devices: the engine on each runtime, behind the backend protocol."""
