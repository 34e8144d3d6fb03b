"""Work that depends on constants alone, done once when the graph is created."""

import hashlib

import numpy as np

from primd.engine.graph.dataflow import Dataflow, Node, Use
from primd.engine.graph.fusion import obstacle
from primd.engine.ir.problem import ADDEND, wire_name
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, DType
from primd.engine.layout.memory import Memory

_MAX_CANCELLED = (
    64  # folding subtracts after rounding, which costs this many times f32's last place
)


def run_once(flow: Dataflow) -> None:
    for node in list(flow.nodes):
        if ADDEND in node.reads or any(
            use.value not in flow.constants for use in node.reads.values()
        ):
            continue
        if any(use.value in flow.outputs for use in node.writes.values()):
            continue
        bound = {
            wire_name(argument): flow.constants[use.value] for argument, use in node.reads.items()
        }
        results = flow.build.host.evaluated(node.document(), bound)
        flow.constants |= {use.value: results[argument] for argument, use in node.writes.items()}
        flow.nodes.remove(node)
        flow.note(f"{node.label} reads only constants, so it ran once")


def fold_batch_normalization(flow: Dataflow) -> None:
    """Given statistics become a scale on a convolution's weights, applied as they are packed."""
    for node in list(flow.nodes):
        if node.kind != "batch_normalization" or not node.options.get("use_global_stats"):
            continue
        conv = flow.producer(node.reads["src"].value)
        if conv is None or conv.kind not in ("convolution", "deconvolution"):
            continue
        if why := obstacle(flow, conv, node, "src") or _unfoldable(flow, conv, node):
            flow.note(f"{node.label} is not folded into {conv.label}: {why}")
            continue

        def vector(owner: Node, argument: str, default: float) -> Array:
            use = owner.reads.get(argument)
            found = flow.constants[use.value].array if use else np.array(default)
            return found.reshape(-1).astype(np.float64)

        with np.errstate(all="ignore"):
            epsilon = np.float32(node.options.get("epsilon", 1e-5))
            factor = vector(node, "scale", 1) / np.sqrt(vector(node, "variance", 1) + epsilon)
            bias = (vector(conv, "bias", 0) - vector(node, "mean", 0)) * factor + vector(
                node, "shift", 0
            )
            cancelled = np.abs(bias - vector(node, "shift", 0))
        if (
            not np.isfinite(np.array([factor, bias], np.float32)).all()
            or cancelled.max(initial=0) > _MAX_CANCELLED
        ):
            flow.note(
                f"{node.label} is not folded into {conv.label}: its large mean would cost accuracy"
            )
            continue
        grouped = conv.reads["weights"].md.rank > conv.reads["src"].md.rank
        conv.reads |= {"scales.weights": _constant(flow, factor), "bias": _constant(flow, bias)}
        conv.reads |= {a: use for a, use in node.reads.items() if a.startswith("post_op.")}
        conv.options |= {"scales": {"weights": 3 if grouped else 1}, "post_ops": node.post_ops}
        conv.writes = node.writes
        flow.nodes.remove(conv)
        flow.nodes[flow.nodes.index(node)] = conv
        flow.note(f"{node.label} is folded into {conv.label}")


def _unfoldable(flow: Dataflow, conv: Node, node: Node) -> str | None:
    needed = [use for a, use in node.reads.items() if a in ("mean", "variance", "scale", "shift")]
    needed += [use for a, use in conv.reads.items() if a in ("weights", "bias")]
    if any(use.value not in flow.constants for use in needed):
        return "the statistics or the weights are not constants"
    if conv.post_ops or conv.is_quantized() or node.is_quantized() or ADDEND in node.reads:
        return "one of them has post-ops or is quantized"
    bias = conv.reads.get("bias")
    if conv.reads["weights"].md.dtype != DType.f32 or (
        bias and bias.md != Memory.dense(bias.md.dims)
    ):
        return "the weights or the bias are not plain f32"
    return None


def _constant(flow: Dataflow, values: Array) -> Use:
    array, name = values.astype(np.float32), flow.new_name()
    flow.constants[name] = Constant(array, hashlib.sha256(array.tobytes()).hexdigest())
    return Use(name, Memory.dense(array.shape))
