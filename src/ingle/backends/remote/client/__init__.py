"""The side that runs the program: it queues ops, and waits only to read."""
