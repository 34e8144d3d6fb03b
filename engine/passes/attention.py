"""softmax(q @ k.mT) @ v becomes one attention node, which stores no scores.

It runs after fusion, so whatever was done to the scores, such as scaling and masking, is a chain
of post-ops by now. The attention kernels apply that chain as it is, but for a leading scale.
"""

from primd.engine.cpu.kernels.attention.blocks import EmptyRows
from primd.engine.ir.graph import Graph, Node, Place, PostOp, Use
from primd.engine.ir.problem import ADDEND
from primd.engine.layout.addressing import same_elements, translated
from primd.engine.layout.buffers import Buffer, Tensor
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.attention import RewrittenAttention
from primd.engine.passes.copies import only_copies
from primd.schemas.algorithms import BITWISE_ALGS, DIVISIONS
from primd.schemas.base import nearest_f32
from primd.schemas.ops.softmax import SoftmaxSpec

_RANK = 4
_LEAST_SCALE = 2.0**-10  # so that no query underflows
_FLOATS = (DType.f32, DType.bf16, DType.f16)


def fuse_attention(graph: Graph) -> None:
    for second in graph.nodes():
        softmax = _sole_producer(second, "src") if second.kind == "matmul" else None
        if softmax is None or not isinstance(softmax.spec, SoftmaxSpec):
            continue
        first, rank = _sole_producer(softmax, "src"), softmax.reads["src"].md.rank
        is_along_keys = softmax.spec.axis in (-1, rank - 1) and softmax.spec.alg == "softmax"
        if first is None or first.kind != "matmul" or not is_along_keys:
            continue
        if why := _why_not(first, softmax, second):
            graph.notes.append(f"{softmax.label} and its products are no attention step: {why}")
            continue
        graph.notes.append(
            f"{first.label}, {softmax.label} and {second.label} are one attention step"
        )
        _merge(graph, first, softmax, second)
        _share_key_heads(graph, second)


def _sole_producer(node: Node, argument: str) -> Node | None:
    """The node whose dst only this argument reads, as it was written."""
    use = node.reads[argument]
    producer = use.value.producer
    if producer is None or use.value.is_output or len(use.value.uses) > 1:
        return None
    return producer if same_elements(use.md, producer.writes["dst"].md) else None


def _why_not(first: Node, softmax: Node, second: Node) -> str | None:
    nodes, scores = (first, softmax, second), first.writes["dst"].md
    mds = [use.md for node in nodes for use in node.uses] + [x.writes["dst"].md for x in nodes]
    if any(node.is_quantized() or node.reads.keys() & {"bias", ADDEND} for node in nodes):
        return "they have a bias, an addend or quantization"
    if any(md.is_blocked or md.rank > _RANK or not md.count for md in mds):
        return f"a tensor is blocked or empty, or has over {_RANK} dims"
    factors = [x.md for node in nodes for x in node.reads.values()]
    operands = [x.md for x in first.uses]
    algs = [getattr(op.function, "alg", "") for op in first.post_ops + second.post_ops]
    if (
        any(md.dtype not in _FLOATS for md in factors)
        or any(md.dtype.is_integer and md.dtype.bits > 8 for md in operands)
        or any(md.dtype.bits in (4, 64) for md in mds)
        or any(alg in BITWISE_ALGS or alg in DIVISIONS for alg in algs)
    ):
        return "they do not compute in f32"
    if any(node.reads["weights"].value.is_constant for node in (first, second)):
        return "constant weights are faster packed"
    if scores.dims[:-1] != second.writes["dst"].md.dims[:-1]:
        return "the weights are broadcast over more values"
    if softmax.post_ops and not _only_hides_nan(softmax.post_ops):
        return "the weights are changed after the softmax"
    return None


def _only_hides_nan(post_ops: list[PostOp]) -> bool:
    """where(p != p, 0, p), as exporters guard a row that is all masked."""
    if [getattr(op.function, "alg", "") for op in post_ops] != ["ne", "select"]:
        return False
    test, choice = post_ops
    zero = choice.operands.get("src0")
    return (
        not any(test.operands.values())
        and choice.operands["src1"] is None
        and choice.operands["src2"] is test
        and isinstance(zero, Use)
        and zero.value.is_zero
    )


def _merge(graph: Graph, first: Node, softmax: Node, second: Node) -> None:
    """`second` becomes the attention node."""
    assert isinstance(softmax.spec, SoftmaxSpec)
    empty_rows = EmptyRows.zero if softmax.spec.inf_as_zero else EmptyRows.nan
    scale = _take_scale(first)
    second.spec = RewrittenAttention.model_construct(
        kind="attention",
        scale=scale,
        score_post_ops=len(first.post_ops),
        empty_rows=EmptyRows.always_zero if softmax.post_ops else empty_rows,
    )
    second.reads["src"].drop()
    query, key, value = first.reads["src"], first.reads["weights"], second.reads["weights"]
    second.reads = {"query": query, "key": key, "value": value}
    second.post_ops, first.reads, first.post_ops = first.post_ops + second.post_ops, {}, []
    for use in second.uses:
        use.node, use.md = second, use.md.with_rank(_RANK)
    dst = second.writes["dst"]
    second.write("dst", dst._replace(md=dst.md.with_rank(_RANK)))
    batch, heads, *_ = second.writes["dst"].md.dims
    key_heads = heads if key.md.dims[1] != 1 or value.md.dims[1] != 1 else 1
    query.md = _restated(query.md, (batch, heads), 0, 1, 2, 3)
    key.md = _restated(key.md, (batch, key_heads), 0, 1, 3, 2)
    value.md = _restated(value.md, (batch, key_heads), 0, 1, 2, 3)
    graph.remove(softmax)
    graph.remove(first)


def _take_scale(product: Node) -> float:
    """Removes a first post-op that shrinks the scores by a number. The queries get it instead."""
    if not product.post_ops:
        return 1.0
    first, *rest = product.post_ops
    alg, operand = getattr(first.function, "alg", ""), first.operands.get("src1")
    if alg not in ("mul", "div") or first.operands.get("src0") or not isinstance(operand, Use):
        return 1.0
    number = operand.value.number if operand.md.dtype == DType.f32 else None
    scale = 0.0 if not number else number if alg == "mul" else 1 / number
    reads_unscaled = any(x is None for op in rest for x in op.operands.values())
    if reads_unscaled or not _LEAST_SCALE <= scale <= 1:
        return 1.0
    for op in rest:
        op.operands = {role: None if x is first else x for role, x in op.operands.items()}
    operand.drop()
    product.post_ops = rest
    return nearest_f32(scale)


def _restated(md: Memory, leading: Dims, *order: int) -> Memory:
    """With its first dims broadcast to `leading`, and then permuted."""
    dims = (*leading, *md.dims[len(leading) :])
    return Memory.strided(
        tuple(dims[d] for d in order), md.dtype, tuple(md.strides[d] for d in order), md.start
    )


def _share_key_heads(graph: Graph, node: Node) -> None:
    """Reads past the copies that repeat each head of the keys and the values for its group."""
    uses = node.reads["key"], node.reads["value"]
    key, value = [_before_repeating(use) for use in uses]
    if key is None or value is None or key.md.dims[1] != value.md.dims[1]:
        return
    for use, source in zip(uses, (key, value), strict=True):
        copy = use.value.producer
        use.move(source.value, source.md)
        if copy and not (copy.writes["dst"].value.uses or copy.writes["dst"].value.is_output):
            graph.remove(copy)
    graph.notes.append(f"{node.label} reads each key head once for its group")


def _before_repeating(use: Use) -> Place | None:
    copy = use.value.producer
    if copy is None or copy.kind != "reorder" or not only_copies(copy):
        return None
    src, heads = copy.reads["src"], use.md.dims[1]
    pairs = zip(src.md.dims, src.md.strides, strict=True) if not src.md.is_blocked else ()
    repeats = [n for n, stride in pairs if stride == 0 and n != 1]
    if len(repeats) != 1 or heads % repeats[0]:
        return None
    grouped = Tensor(Buffer(), use.md).split_axis(1, heads // repeats[0]).md
    md = translated(grouped, copy.writes["dst"].md, src.md)
    if md is None or md.strides[2]:
        return None
    return Place(src.value, _restated(md, (), 0, 1, 3, 4))
