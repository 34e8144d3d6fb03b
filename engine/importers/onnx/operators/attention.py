"""Attention and rotary embeddings."""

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
    """A form that the attention kind lacks is spelled out, and a pass may then fuse those steps."""
    has_window = max(left_window_size, right_window_size) >= 0
    is_f64 = DType.f64 in (q.dtype, v.dtype, DTYPES.get(softmax_precision))
    if g.output_count > 3 or softcap or has_window or is_f64 or (past_key and lengths):
        raise NotLowered
    query, key, value = (
        _by_head(q, q_num_heads),
        _by_head(k, kv_num_heads),
        _by_head(v, kv_num_heads),
    )
    if past_key and past_value:
        if is_causal and key.dims[2] != query.dims[2]:  # the diagonal then meets no corner
            raise NotLowered
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    if mask and (
        mask.dims[-1] != key.dims[2] or (mask.dtype.is_integer and mask.dtype != DType.boolean)
    ):
        raise NotLowered
    causal = "none" if not is_causal else "bottom_right" if past_key or lengths else "top_left"
    inputs = {"query": query, "key": key, "value": value, "mask": mask, "lengths": lengths}
    y = g.step("attention", inputs, scale=scale, causal=causal)
    return [y if q.rank == 4 else _joined_heads(y), key, value]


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
    turned, axis = rotary_embedding_dim or depth, 4 if interleaved else 3
    if turned % 2 or cos.dims[-1] != turned // 2 or cos.dims != sin.dims:
        raise ValueError(f"cos and sin need {turned} / 2 columns")
    pair_dims = (turned // 2, 2) if interleaved else (2, turned // 2)

    def factors(first: Value, second: Value) -> Value:
        halves = [
            y.reshape((*y.dims[:-1], *(1 if n == axis else turned // 2 for n in (3, 4))))
            for y in (first, second)
        ]
        both = concatenate(halves, first.rank - 4 + axis)
        both = both.take(positions, 0) if positions else both
        return both.reshape((both.dims[0], 1, *both.dims[1:]))

    pairs = heads.slice(3, 0, turned).reshape((*outer, *pair_dims))
    a, b = (pairs.slice(axis, i, i + 1) for i in (0, 1))
    y = a * factors(cos, sin) + b * factors(sin.apply("neg"), cos)
    y = y.reshape((*outer, turned))
    y = concatenate([y, heads.slice(3, turned, None)], 3) if turned != depth else y
    return y if x.rank == 4 else _joined_heads(y)
