"""Attention in float64, for some queries of one head at a time."""

import itertools

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.layout.dtypes import Array
from primd.engine.reference.estimate import TINY, TOLERANCE, ULP, Estimate, overflowed, precision

_SCORES_AT_ONCE = 1 << 18


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    lengths: Array | None,
    scale: float,
    causal: str,
) -> Estimate:
    batch, heads, queries, _ = query.shape
    result, error = np.zeros((2, batch, heads, queries, value.shape[3]))
    masks = np.broadcast_to(0.0 if mask is None else mask, (batch, heads, queries, key.shape[2]))
    for b, h in itertools.product(range(batch), range(heads)):
        length = key.shape[2] if lengths is None else int(lengths[b])
        keys, values = (x[b, h // (heads // key.shape[1]), :length] for x in (key, value))
        last_visible = {"none": length, "top_left": 0, "bottom_right": length - queries}[causal]
        step = max(_SCORES_AT_ONCE // max(length, 1), 1)
        for first in range(0, queries, step):
            checkpoint()
            rows = slice(first, first + step)
            visible = np.arange(length) <= np.arange(queries)[rows, None] + last_visible
            scores = _scores(scale * query[b, h, rows], keys, masks[b, h, rows, :length], visible)
            result[b, h, rows], error[b, h, rows] = _weighted(scores, values)
    return Estimate(result, error)


def _scores(queries: Array, keys: Array, mask: Array, visible: Array) -> Estimate:
    scores, magnitude = queries @ keys.T, np.abs(queries) @ np.abs(keys).T
    error = np.where(magnitude >= precision.get().overflow, np.inf, TOLERANCE * magnitude)
    if mask.dtype == np.bool_:
        visible = visible & mask
    else:
        scores, error = overflowed(scores + mask), error + ULP * np.abs(mask)
    scores = np.where(visible, scores, -np.inf)
    return Estimate(scores, np.where(np.isfinite(scores), error, 0))


def _weighted(scores: Estimate, values: Array) -> tuple[Array, Array]:
    """Each weight is bounded by moving its score one way, and all the others the other."""
    x, error = scores
    is_hidden = x == -np.inf

    def weights(own: Array, others: Array) -> Array:
        peak = others.max(1, keepdims=True, initial=-np.inf)
        shares = np.exp(own - peak) / np.exp(others - peak).sum(1, keepdims=True)
        return np.where(is_hidden, 0, shares)

    exact = weights(x, x)
    most, least = np.minimum(weights(x + error, x - error), 1), weights(x - error, x + error)
    spread = np.nan_to_num(np.maximum(most - exact, exact - least), nan=1)
    is_finite = np.isfinite(values)
    sizes = np.where(is_finite, np.abs(values), 0)
    allowed = (spread + TOLERANCE * exact + TINY * ~is_hidden) @ sizes
    result = np.where(is_hidden.all(1, keepdims=True), 0, exact @ values)
    # A NaN or an infinity among the values may or may not spread, where its weight can be 0.
    is_unbounded = ((least < TINY) @ ~is_finite) & ~is_hidden.all(1, keepdims=True)
    return np.where(is_unbounded, 0, result), np.where(is_unbounded, np.inf, allowed)
