"""From one fused group to a program of loops and index expressions, with no sizes in it."""
