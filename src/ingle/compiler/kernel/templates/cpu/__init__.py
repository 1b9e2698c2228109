"""Templates for CPUs, whose tiles fit the width and the number of the vector registers."""
