"""Eltwise, binary and prelu nodes become post-ops of a node that feeds them.

A node merges into the producer of a value when it holds every use of that value. In
`h * sigmoid(h)`, the product merges into the sigmoid. That then holds both uses of `h`, so it
merges into the producer of `h`.
"""

from functools import lru_cache

from primd.engine.ir.graph import Graph, Node, Operand, PostOp, Use, Value
from primd.engine.ir.problem import ADDEND
from primd.engine.layout.addressing import same_elements
from primd.engine.layout.dtypes import DType
from primd.schemas.algorithms import COMPARISONS
from primd.schemas.ops.binary import BinarySpec
from primd.schemas.ops.eltwise import EltwiseSpec
from primd.schemas.post_ops import MAX_POST_OPS, BinaryPostOp, EltwisePostOp, PreluPostOp

_POINTWISE = ("eltwise", "binary", "prelu")
_ROLES = {"src": "src0", "src0": "src0", "src1": "src1", "src2": "src2", "weights": "weights"}
_MIRRORED = {alg: alg for alg in ("add", "mul", "min", "max", "eq", "ne")}
_MIRRORED |= {"ge": "le", "le": "ge", "gt": "lt", "lt": "gt"}
_LONG_INTEGERS = (DType.s32, DType.s64)
_PRELU = PreluPostOp(kind="prelu")


def fuse_post_ops(graph: Graph) -> None:
    reasons: dict[Node, list[str]] = {}  # a later merge may yet prove them wrong
    for node in graph.nodes():
        while node.kind in _POINTWISE:
            producer, reasons[node] = _producer_to_join(node)
            if producer is None:
                break
            if node.label != producer.label:  # an imported node may be several steps
                graph.notes.append(f"{node.label} is fused into {producer.label}")
            del reasons[node]
            _merge(graph, producer, node)
            node = producer
    graph.notes += [reason for some in reasons.values() for reason in some]


def why_stored(producer: Node, node: Node) -> str | None:
    """Why `producer`'s dst must exist in memory, even if `node` holds all its uses."""
    written = producer.writes["dst"]
    if written.value.is_output:
        return "the value between them is an output"
    if written.md.dims != node.writes["dst"].md.dims or not all(
        same_elements(use.md, written.md) for use in written.value.uses
    ):
        return "the value between them is reshaped or broadcast"
    is_coarse = written.md.dtype.is_integer or written.md.dtype.bits <= 8
    if (is_coarse and not _is_a_flag(producer)) or producer.is_quantized("dst"):
        return "the value between them is quantized"
    if _has_f64(producer) != _has_f64(node):
        return "only one of them computes in f64"
    if producer.kind == "reorder" and _rounds_as_meant(producer, node):
        return "the first is a cast, whose rounding is meant"
    if ADDEND in producer.reads:
        return "a sum post-op ties the first to its own dst"
    if any(x.value.uses for name, x in producer.writes.items() if name != "dst"):
        return "the first has other outputs that are read"
    return None


def _rounds_as_meant(cast: Node, node: Node) -> bool:
    """A chain rounds to f32 by itself, unless it goes from integers to integers."""
    if cast.writes["dst"].md.dtype not in (DType.f32, DType.boolean):
        return True
    src, dst = cast.reads["src"].md.dtype, node.writes["dst"].md.dtype
    return cast.writes["dst"].md.dtype == DType.f32 and all(x in _LONG_INTEGERS for x in (src, dst))


def _has_f64(node: Node) -> bool:
    mds = [use.md for use in node.uses] + [place.md for place in node.writes.values()]
    return any(md.dtype == DType.f64 for md in mds)


def _is_a_flag(node: Node) -> bool:
    """Whether its dst is a bool that a comparison gives, so that storing it changes nothing."""
    last = node.post_ops[-1].function if node.post_ops else node.spec
    return node.writes["dst"].md.dtype == DType.boolean and getattr(last, "alg", "") in COMPARISONS


def _is_only_tested(node: Node, value: Value) -> bool:
    """Whether it is just a select's condition. Unstored, a comparison of floats gives a float."""
    conditions = [node.reads.get("src2"), *(op.operands.get("src2") for op in node.post_ops)]
    return all(use in conditions for use in value.uses)


def _producer_to_join(node: Node) -> tuple[Node | None, list[str]]:
    """The first producer that can take the node, or else why each cannot."""
    sources = [use.value for name, use in node.reads.items() if name in _ROLES]
    reasons = []
    for value in dict.fromkeys(sources + _other_branches(node)):
        if (producer := value.producer) is not None:
            if (why := _why_not(producer, node)) is None:
                return producer, []
            reasons.append(f"{node.label} is not fused into {producer.label_beside(node)}: {why}")
    return None, reasons or [f"{node.label} is not fused: no single step writes its source"]


def _other_branches(node: Node) -> list[Value]:
    """Post-op operands made from a value that the node reads: `exp(h)` in `tanh(h) * exp(h)`."""
    values = [use.value for use in node.uses]
    return [
        value
        for value in values[len(node.reads) :]
        if (branch := value.producer) is not None
        and branch.kind in _POINTWISE
        and any(use.value in values for use in branch.uses)
    ]


def _why_not(producer: Node, node: Node) -> str | None:
    written = producer.writes["dst"]
    if len(producer.post_ops) + len(node.post_ops) >= MAX_POST_OPS:
        return f"the chain would pass {MAX_POST_OPS} post-ops"
    uses = written.value.uses
    if not written.value.is_output and not all(x.node is node and x.can_move for x in uses):
        return "the value between them is read again"
    if why := why_stored(producer, node):
        return why
    if node.is_quantized(*_ROLES):
        return "its sources are quantized"
    is_rounded = written.md.dtype in (DType.bf16, DType.f16) or (
        written.md.dtype == DType.f32 and _has_f64(node)
    )
    if _is_a_flag(producer) and not _is_only_tested(node, written.value):
        return "the value between them is a bool that goes into integer arithmetic"
    if is_rounded and _has_f64(node):
        return "the value between them is rounded, and the rest is in f64"
    if is_rounded and not _is_simple_chain(node, written.value):
        return "the value between them is rounded to 16 bits, and is no post-op's running value"
    return None


def _is_simple_chain(node: Node, value: Value) -> bool:
    """Whether the one use of `value` can be the src0 of a post-op."""
    first, *others = value.uses
    is_first_source = first in (node.reads.get("src"), node.reads.get("src0"))
    return not others and (is_first_source or _is_mirrored(node, value))


def _is_mirrored(node: Node, value: Value) -> bool:
    """Whether to swap a binary's sources, so that `value` comes first as in oneDNN's post-ops."""
    return (
        isinstance(node.spec, BinarySpec)
        and node.spec.alg in _MIRRORED
        and node.reads["src0"].value is not value
        and node.reads["src1"].value is value
    )


def _merge(graph: Graph, producer: Node, node: Node) -> None:
    value = producer.writes["dst"].value
    result = producer.post_ops[-1] if producer.post_ops else None
    first = _as_post_op(node, mirrored=_is_mirrored(node, value))

    def in_producer(operand: Operand) -> Operand:
        if not isinstance(operand, Use):
            return operand or first
        operand.node = producer
        return result if operand.value is value else operand

    for op in (first, *node.post_ops):
        op.operands = {role: in_producer(x) for role, x in op.operands.items()}
    producer.post_ops += [first, *node.post_ops]
    for name, use in node.reads.items():
        if name not in _ROLES:  # dst's addend, scales and zero points
            producer.reads[name], use.node = use, producer
    for field in ("scales", "zero_points"):
        if entries := getattr(node.spec, field):
            merged = getattr(producer.spec, field) | entries
            producer.spec = producer.spec.model_copy(update={field: merged})
    node.reads, node.post_ops = {}, []
    graph.absorb(producer, node)


def _as_post_op(node: Node, *, mirrored: bool) -> PostOp:
    operands: dict[str, Operand] = {
        _ROLES[name]: use for name, use in node.reads.items() if name in _ROLES
    }
    spec = node.spec
    if isinstance(spec, EltwiseSpec):
        return PostOp(_eltwise(spec.alg, spec.alpha, spec.beta), operands)
    if not isinstance(spec, BinarySpec):
        return PostOp(_PRELU, operands)
    if mirrored:
        swapped = {"src0": operands["src1"], "src1": operands["src0"]}
        return PostOp(_binary(_MIRRORED[spec.alg]), swapped)
    return PostOp(_binary(spec.alg), operands)


@lru_cache(256)
def _eltwise(alg: str, alpha: float | None, beta: float | None) -> EltwisePostOp:
    return EltwisePostOp.model_construct(kind="eltwise", alg=alg, alpha=alpha, beta=beta)


@lru_cache(256)
def _binary(alg: str) -> BinaryPostOp:
    return BinaryPostOp.model_construct(kind="binary", alg=alg)
