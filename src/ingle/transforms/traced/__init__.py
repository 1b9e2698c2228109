"""A function as a graph, which a transform runs in its own way, with derivatives to any order."""
