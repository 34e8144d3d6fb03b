"""Code generation: the vector language, the CPUs it targets, and the only use of llvmlite."""
