"""NVIDIA GPUs: NVRTC and the driver API through cuda-bindings, and NVIDIA's libraries."""
