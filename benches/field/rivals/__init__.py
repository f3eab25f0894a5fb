"""The kernels that Tile races against, in Triton and CUDA C."""
