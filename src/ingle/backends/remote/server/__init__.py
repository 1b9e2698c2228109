"""The side that owns the devices: it checks each op again, and runs it."""
