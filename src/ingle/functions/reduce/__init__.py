"""Functions that combine, sort and search along axes."""
