"""What every primitive means, in NumPy and float64. It judges results and never serves a request.

It shares no code with the kernels, not even the arithmetic of layouts.
"""
