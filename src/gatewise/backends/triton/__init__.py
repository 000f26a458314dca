"""The GPU backend: Triton kernels for a plan's loops, around matmuls that the caller performs."""
