"""AMD GPUs: HIPRTC, the HIP runtime and hipBLAS, through hip-python."""
