"""Descriptors, problems, plans and the cache: everything that generates no code."""
