"""One module for each kind: its shape rules, its implementations and its float64 reference."""

from typing import Any

from primd.engine.ops import (
    attention,
    backward,
    binary,
    concat,
    convolution,
    cumulative,
    eltwise,
    gather,
    gather_elements,
    gradient,
    inner_product,
    iota,
    lrn,
    matmul,
    normalization,
    pad,
    pooling,
    prelu,
    reduction,
    reorder,
    resampling,
    rnn,
    scatter,
    shuffle,
    softmax,
    split,
    sum,
    top_k,
    views,
)
from primd.engine.ops.kind import Kind
from primd.schemas.ops.base import Spec

KINDS: dict[str, Kind[Any]] = {
    "attention": attention.KIND,
    "batch_normalization": normalization.BY_CHANNEL,
    "binary": binary.KIND,
    "concat": concat.KIND,
    "convolution": convolution.KIND,
    "cumulative": cumulative.KIND,
    "deconvolution": convolution.KIND,
    "eltwise": eltwise.KIND,
    "gather": gather.KIND,
    "gather_elements": gather_elements.KIND,
    "group_normalization": normalization.BY_CHANNEL,
    "inner_product": inner_product.KIND,
    "iota": iota.KIND,
    "layer_normalization": normalization.BY_ROW,
    "lrn": lrn.KIND,
    "matmul": matmul.KIND,
    "pad": pad.KIND,
    "pooling": pooling.KIND,
    "prelu": prelu.KIND,
    "reduction": reduction.KIND,
    "reorder": reorder.KIND,
    "resampling": resampling.KIND,
    "rnn": rnn.KIND,
    "scatter": scatter.KIND,
    "shuffle": shuffle.KIND,
    "softmax": softmax.KIND,
    "split": split.KIND,
    "sum": sum.KIND,
    "top_k": top_k.KIND,
}
# What a graph's steps may be.
STEP_KINDS: dict[str, Kind[Any]] = {**KINDS, **views.KINDS, "gradient": gradient.KIND}
_BACKWARD_KINDS = {name: backward.kind(KINDS[name], x) for name, x in backward.PASSES.items()}


def kind_of_step(spec: Spec) -> Kind[Any]:
    """Only the rules of gradients make steps that have `gradients`."""
    return (_BACKWARD_KINDS if spec.gradients else STEP_KINDS)[spec.kind]
