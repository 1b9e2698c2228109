"""Big kernels that don't fuse, each written once for every target that it suits."""
