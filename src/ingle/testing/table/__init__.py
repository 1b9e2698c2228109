"""The rows, a module for each chapter. Each module lists its own in `ROWS`."""
