"""Given statistics become a scale on a convolution's weights, applied as they are packed."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from primd.engine.ir.graph import Graph, Node, Use, Value
from primd.engine.ir.problem import ADDEND
from primd.engine.layout.buffers import Buffer, Constant
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.passes.fusion import why_stored
from primd.schemas.ops.normalization import BatchNormalizationSpec
from primd.schemas.quantization import Quantization

# Folding subtracts the mean after rounding, which costs this many times f32's last place.
_MAX_CANCELLED = 64
_PARAMETERS = ("mean", "variance", "scale", "shift")


def fold_batch_normalization(graph: Graph, build: Builder[Any]) -> None:
    pairs = []
    for node in graph.nodes():
        spec = node.spec
        if (
            isinstance(spec, BatchNormalizationSpec)
            and spec.use_global_stats
            and not spec.gradients
        ):
            conv = node.reads["src"].value.producer
            if conv is None or conv.kind not in ("convolution", "deconvolution"):
                continue
            if why := _why_not(conv, node):
                graph.notes.append(f"{node.label} is not folded into {conv.label}: {why}")
            else:
                pairs.append((conv, node, _vectors(conv, node)))
    constants = build.planner.evaluate([x for _, _, vectors in pairs for x in vectors.values()])
    for conv, node, vectors in pairs:
        arrays = {name: constants[x].array.reshape(-1) for name, x in vectors.items()}
        if folded := _factor_and_bias(node, arrays):
            _fold(graph, conv, node, *folded)
            graph.notes.append(f"{node.label} is folded into {conv.label}")
        else:
            graph.notes.append(
                f"{node.label} is not folded into {conv.label}: its large mean would cost accuracy"
            )


def _why_not(conv: Node, node: Node) -> str | None:
    src = node.reads["src"]
    if len(src.value.uses) > 1:
        return "the value between them is read again"
    if why := why_stored(conv, node):
        return why
    needed = [use for name, use in node.reads.items() if name in _PARAMETERS]
    needed += [use for name, use in conv.reads.items() if name in ("weights", "bias")]
    if not all(use.value.is_constant for use in needed):
        return "the statistics or the weights are not constants"
    if conv.post_ops or conv.is_quantized() or node.is_quantized() or ADDEND in node.reads:
        return "one of them has post-ops or is quantized"
    bias = conv.reads.get("bias")
    has_plain_bias = bias is None or bias.md == Memory.dense(bias.md.dims)
    if conv.reads["weights"].md.dtype != DType.f32 or not has_plain_bias:
        return "the weights or the bias are not plain f32"
    return None


def _vectors(conv: Node, node: Node) -> dict[str, Buffer]:
    uses = {name: node.reads.get(name) for name in _PARAMETERS} | {"bias": conv.reads.get("bias")}
    return {name: use.value.buffer for name, use in uses.items() if use and use.value.buffer}


def _factor_and_bias(node: Node, arrays: Mapping[str, Array]) -> tuple[Array, Array] | None:
    """None if they would cost accuracy."""
    assert isinstance(node.spec, BatchNormalizationSpec)
    channels = node.writes["dst"].md.dims[1]
    mean, variance, scale, shift, bias = (
        arrays[name][:channels].astype(np.float64) if name in arrays else float(name == "scale")
        for name in (*_PARAMETERS, "bias")
    )
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + np.float32(node.spec.epsilon))
        offset = (bias - mean) * factor + shift
        folded = np.array([factor, offset], np.float32)
        cancelled = np.abs(offset - shift).max(initial=0)
    return (
        (folded[0], folded[1])
        if np.isfinite(folded).all() and cancelled <= _MAX_CANCELLED
        else None
    )


def _fold(graph: Graph, conv: Node, node: Node, factor: Array, bias: Array) -> None:
    is_grouped = conv.reads["weights"].md.rank > conv.reads["src"].md.rank
    by_output_channel = Quantization(mask=0b11 if is_grouped else 0b1)
    conv.spec = conv.spec.model_copy(update={"scales": {"weights": by_output_channel}})
    if "bias" in conv.reads:
        conv.reads["bias"].drop()
    for name, array in (("bias", bias), ("scales.weights", factor)):
        value = Value(Constant(array.copy(), hashlib.sha256(array.tobytes()).hexdigest()))
        conv.reads[name] = Use(conv, value, Memory.dense(array.shape), can_move=False)
    conv.post_ops, node.post_ops = node.post_ops, []
    for use in conv.uses:
        use.node = conv
    graph.absorb(conv, node)
