"""PyTorch's models on Ingle: `from_torch`, and the backend of `torch.compile`.

`tracing/` and `backend.py` import PyTorch, and turn its graphs into programs. The rest runs and
stores programs, and needs no PyTorch.
"""
