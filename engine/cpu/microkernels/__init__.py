"""The inner loops of matrix products, by ISA and dtype."""
