"""Functions that rearrange, repeat and select elements."""
