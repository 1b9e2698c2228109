"""`scan`, `while_loop` and `cond`."""
