"""Matrix products: the gemm kernel, how its work is cut up, and the kernel for a few rows."""
