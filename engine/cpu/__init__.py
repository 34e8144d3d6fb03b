"""Everything that knows the CPU: code generation, kernels and the runtime."""
