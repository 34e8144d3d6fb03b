"""The kernel families, and how each tiles its work."""
