"""One module for each kind: its shape rules, its implementations and its float64 reference."""

from typing import Any

from primd.engine.ops import (
    binary,
    concat,
    convolution,
    eltwise,
    gather,
    inner_product,
    lrn,
    matmul,
    normalization,
    pooling,
    prelu,
    reduction,
    reorder,
    resampling,
    shuffle,
    softmax,
    split,
    sum,
    views,
)
from primd.engine.ops.kind import Kind

KINDS: dict[str, Kind[Any]] = {
    "batch_normalization": normalization.BY_CHANNEL,
    "binary": binary.KIND,
    "concat": concat.KIND,
    "convolution": convolution.KIND,
    "deconvolution": convolution.KIND,
    "eltwise": eltwise.KIND,
    "gather": gather.KIND,
    "group_normalization": normalization.BY_CHANNEL,
    "inner_product": inner_product.KIND,
    "layer_normalization": normalization.BY_ROW,
    "lrn": lrn.KIND,
    "matmul": matmul.KIND,
    "pooling": pooling.KIND,
    "prelu": prelu.KIND,
    "reduction": reduction.KIND,
    "reorder": reorder.KIND,
    "resampling": resampling.KIND,
    "shuffle": shuffle.KIND,
    "softmax": softmax.KIND,
    "split": split.KIND,
    "sum": sum.KIND,
}
STEP_KINDS = KINDS | views.KINDS  # what a graph's steps may be
