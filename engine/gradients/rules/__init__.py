"""The rules, by family. Importing a module registers its rules."""

from primd.engine.gradients.rules import folds, movement, pointwise, products  # noqa: F401
from primd.engine.gradients.rules.registry import RULES, Node

__all__ = ["RULES", "Node"]
