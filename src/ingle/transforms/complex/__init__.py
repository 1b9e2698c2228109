"""Complex dtypes for a backend that has only real ones: a value is a pair of real values."""
