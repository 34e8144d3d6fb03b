"""Per-element work that any kernel can host: formulas, operands, post-ops and quantization."""
