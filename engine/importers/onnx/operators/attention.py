"""Attention and rotary embeddings."""

import math

from primd.engine.importers.onnx.elements import DTYPES
from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.registry import NotLowered, operator
from primd.engine.importers.onnx.values import Value, concatenate
from primd.engine.layout.dtypes import DType

_SWAP = (0, 2, 1, 3)  # between [B, S, H, D] and [B, H, S, D]


def _by_head(x: Value, heads: int) -> Value:
    """[B, S, H * D] as [B, H, S, D]."""
    if x.rank == 4:
        return x
    if heads < 1:
        raise ValueError("it needs the number of heads")
    return x.reshape((*x.dims[:2], heads, x.dims[2] // heads)).transpose(_SWAP)


def _joined_heads(x: Value) -> Value:
    batch, heads, length, depth = x.dims
    return x.transpose(_SWAP).reshape((batch, length, heads * depth))


@operator("Attention")
def attention(
    g: Graph,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    is_f64 = DType.f64 in (q.dtype, v.dtype, DTYPES.get(softmax_precision))
    if g.output_count > 3 or is_f64 or (past_key and lengths):
        raise NotLowered
    query, key, value = (
        _by_head(x, n) for x, n in ((q, q_num_heads), (k, kv_num_heads), (v, kv_num_heads))
    )
    queries, past = query.dims[2], past_key.dims[2] if past_key else 0
    # The attention kind's causal diagonal starts at the top left, or ends at the bottom right.
    meets_a_corner = not (is_causal and past_key) or key.dims[2] == queries
    if past_key and past_value:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    if mask and mask.dims[-1] > key.dims[2]:
        raise ValueError("the mask is longer than the keys")
    if mask and (mask.dims[-1] != key.dims[2] or mask.dtype not in (q.dtype, DType.boolean)):
        raise NotLowered
    window = (left_window_size, 0 if is_causal else right_window_size)
    if softcap or max(left_window_size, right_window_size) >= 0 or not meets_a_corner:
        if lengths:
            raise NotLowered
        y = _in_steps(g, query, key, value, mask, scale, softcap, past, window)
    else:
        causal = "none" if not is_causal else "bottom_right" if past_key or lengths else "top_left"
        inputs = {"query": query, "key": key, "value": value, "mask": mask, "lengths": lengths}
        y = g.step("attention", inputs, scale=scale, causal=causal)
    return [y if q.rank == 4 else _joined_heads(y), key, value]


def _in_steps(
    g: Graph,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    scale: float | None,
    softcap: float,
    past: int,
    window: tuple[int, int],
) -> Value:
    """What the attention kind has no option for, in a form that a pass fuses into it."""
    batch, heads, queries, depth = query.dims

    def for_each_head(x: Value) -> Value:
        _, key_heads, *rest = x.dims
        if key_heads == heads:
            return x
        groups = x.reshape((batch, key_heads, 1, *rest))
        repeated = groups.broadcast_to((batch, key_heads, heads // key_heads, *rest))
        return repeated.reshape((batch, heads, *rest))

    transposed = for_each_head(key).transpose((0, 1, 3, 2))
    scores = g.step("matmul", {"src": query, "weights": transposed}, dtype=DType.f32)
    scores *= int(depth) ** -0.5 if scale is None else scale
    scores = (scores / softcap).apply("tanh") * softcap if softcap else scores
    if mask:
        scores = scores.where(mask, -math.inf) if mask.dtype == DType.boolean else scores + mask
    rows = g.iota(queries).reshape((queries, 1)) + g.constant(past, DType.s64)
    for size, sign, alg in zip(window, (-1, 1), ("ge", "le"), strict=True):
        if size >= 0:
            scores = scores.where(g.iota(key.dims[2]).combine(alg, rows + sign * size), -math.inf)
    weights = g.step("softmax", {"src": scores}, inf_as_zero=True)
    return g.step("matmul", {"src": weights, "weights": for_each_head(value)}, dtype=query.dtype)


@operator("RotaryEmbedding")
def rotary_embedding(
    g: Graph,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """A pair (a, b) becomes a * (cos, sin) + b * (-sin, cos), so no half is copied or joined."""
    heads = _by_head(x, num_heads)
    *outer, depth = heads.dims
    rotary_dim, axis = rotary_embedding_dim or depth, 4 if interleaved else 3
    if rotary_dim % 2 or cos.dims[-1] != rotary_dim // 2 or cos.dims != sin.dims:
        raise ValueError(f"cos and sin need {rotary_dim} / 2 columns")
    pair_dims = (rotary_dim // 2, 2) if interleaved else (2, rotary_dim // 2)

    def factors(first: Value, second: Value) -> Value:
        halves = [
            y.reshape((*y.dims[:-1], *(1 if n == axis else rotary_dim // 2 for n in (3, 4))))
            for y in (first, second)
        ]
        both = concatenate(halves, first.rank - 4 + axis)
        both = both.take(positions, 0) if positions else both
        return both.reshape((both.dims[0], 1, *both.dims[1:]))

    pairs = heads.slice(3, 0, rotary_dim).reshape((*outer, *pair_dims))
    a, b = (pairs.slice(axis, i, i + 1) for i in (0, 1))
    y = a * factors(cos, sin) + b * factors(sin.apply("neg"), cos)
    y = y.reshape((*outer, rotary_dim))
    y = concatenate([y, heads.slice(3, rotary_dim, None)], 3) if rotary_dim != depth else y
    return y if x.rank == 4 else _joined_heads(y)
