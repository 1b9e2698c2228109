"""From one fused group to a `LoopProgram`, which has no sizes in it.

`kernel_spec` makes the group hashable. `expressions` computes each stored element from the loop
variables, with the affine arithmetic in `indices`. `generalise` merges loops, picks the vector
axis, and moves the sizes into launch arguments.
"""
