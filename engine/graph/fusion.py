"""Eltwise, binary and prelu steps become post-ops of the step that feeds them."""

from typing import Any

from primd.engine.graph.addressing import same_elements
from primd.engine.graph.dataflow import Dataflow, Node, Use
from primd.engine.ir.problem import ADDEND
from primd.engine.layout.dtypes import DType
from primd.schemas.post_ops import MAX_POST_OPS

_MIRRORED = {alg: alg for alg in ("add", "mul", "min", "max", "eq", "ne")}
_MIRRORED |= {"ge": "le", "le": "ge", "gt": "lt", "lt": "gt"}


def sums_as_adds(flow: Dataflow) -> None:
    """An add's operand has a descriptor of its own, so either side can then change layout."""
    for node in flow.nodes:
        sums = [i for i, op in enumerate(node.post_ops) if op["kind"] == "sum"]
        if (
            sums
            and all(len(node.post_ops[i]) == 1 for i in sums)
            and not node.writes["dst"].md.has_gaps
        ):
            add = {"kind": "binary", "alg": "add"}
            ops = enumerate(node.post_ops)
            node.options["post_ops"] = [dict(add) if i in sums else op for i, op in ops]
            node.reads |= dict.fromkeys((f"post_op.{i}.src1" for i in sums), node.reads.pop(ADDEND))


def fuse_post_ops(flow: Dataflow) -> None:
    for node in list(flow.nodes):
        reasons = []
        for argument, op, operands in _as_post_op(node):
            producer = flow.producer(node.reads[argument].value)
            if producer is None:
                continue
            why = obstacle(flow, producer, node, argument) or _unfit(producer, node, argument, op)
            if why is None:
                _append(flow, producer, node, op, operands)
                break
            reasons.append(f"{node.label} is not fused into {producer.label}: {why}")
        else:
            if not reasons and node.kind in ("eltwise", "binary", "prelu"):
                reasons.append(f"{node.label} is not fused: no single step writes its source")
            flow.build.notes += dict.fromkeys(reasons)


def obstacle(flow: Dataflow, producer: Node, node: Node, argument: str) -> str | None:
    """Why the value between the two must exist, if it must."""
    use, written = node.reads[argument], producer.writes["dst"]
    others = {x.value for name, x in producer.writes.items() if name != "dst"}
    if use.value in flow.outputs:
        return "the value between them is an output"
    if len(flow.readers(use.value)) > 1:
        return "the value between them is read again"
    if not same_elements(use.md, written.md) or use.md.dims != node.writes["dst"].md.dims:
        return "the value between them is reshaped or broadcast"
    if use.md.dtype.is_integer or producer.is_quantized("dst"):
        return "the value between them is quantized"
    if producer.kind == "reorder" and use.md.dtype != DType.f32:
        return "the first is a cast, whose rounding is meant"
    if ADDEND in producer.reads:
        return "a sum post-op ties the first to its own dst"
    if any(flow.readers(value) for value in others):
        return "the first has other outputs that are read"
    return None


def _as_post_op(node: Node) -> list[tuple[str, dict[str, Any], dict[str, Use]]]:
    """Each source that could be the running value, with the post-op and its operands."""
    reads = node.reads
    op: dict[str, Any] = {
        name: node.options[name]
        for name in ("kind", "alg", "alpha", "beta")
        if name in node.options
    }
    if node.kind == "eltwise":
        return [("src", op, {})]
    if node.kind == "prelu":
        return [("src", op, {"weights": reads["weights"]})]
    if node.kind != "binary":
        return []
    mirrored = {**op, "alg": _MIRRORED.get(op["alg"])}
    operands: dict[str, Use] = {role: reads[role] for role in ("src1", "src2") if role in reads}
    return [("src0", op, operands), ("src1", mirrored, {"src1": reads["src0"]})]


def _unfit(producer: Node, node: Node, argument: str, op: dict[str, Any]) -> str | None:
    if op.get("alg", "") is None:
        return f"a post-op's running value is src0, and {node.options['alg']} cannot be mirrored"
    if node.is_quantized(argument, "src0", "src1", "src2", "weights"):
        return "its sources are quantized"
    if len(producer.post_ops) + len(node.post_ops) >= MAX_POST_OPS:
        return f"the chain would pass {MAX_POST_OPS} post-ops"
    return None


def _append(
    flow: Dataflow, producer: Node, node: Node, op: dict[str, Any], operands: dict[str, Use]
) -> None:
    """The producer takes the node's place in the order, where every operand exists."""
    index = len(producer.post_ops)
    producer.options["post_ops"] = [*producer.post_ops, op, *node.post_ops]
    producer.reads |= {f"post_op.{index}.{role}": use for role, use in operands.items()}
    for argument, use in node.reads.items():
        head, _, rest = argument.partition(".")
        if head == "post_op":
            position, _, role = rest.partition(".")
            producer.reads[f"post_op.{index + 1 + int(position)}.{role}"] = use
        elif argument == ADDEND or rest == "dst":
            producer.reads[argument] = use
            if rest == "dst":
                producer.options[head] = {**producer.options.get(head, {}), **node.options[head]}
    producer.writes["dst"] = node.writes["dst"]
    flow.nodes.remove(producer)
    flow.nodes[flow.nodes.index(node)] = producer
    flow.note(f"{node.label} is fused into {producer.label}")
