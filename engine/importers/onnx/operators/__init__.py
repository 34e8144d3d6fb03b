"""The lowerings, by family. Importing a module registers its operators."""

from primd.engine.importers.onnx.operators import (  # noqa: F401
    attention,
    constants,
    elementwise,
    fourier,
    indexing,
    normalizations,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    windows,
)
from primd.engine.importers.onnx.registry import LOWERINGS

__all__ = ["LOWERINGS"]
