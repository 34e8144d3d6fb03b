"""The kernel families, how each tiles its work, and the Numba driver that runs them."""
