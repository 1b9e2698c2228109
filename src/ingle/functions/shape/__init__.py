"""Functions that rearrange and select elements."""
