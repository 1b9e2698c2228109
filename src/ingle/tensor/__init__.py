"""`Device`, `Tensor`, dispatch, indexing and the autodiff tape."""
