"""From PyTorch's graphs to programs. Everything here imports PyTorch."""
