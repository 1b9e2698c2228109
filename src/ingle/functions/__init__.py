"""The public functions, a file per chapter, with their decompositions and gradient rules."""
