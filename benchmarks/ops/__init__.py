"""Times every row of the op table, and its gradient, beside PyTorch eager."""
