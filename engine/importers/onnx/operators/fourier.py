"""DFT and STFT, as products with a matrix of sines and cosines. That suits frames, not signals."""

import math

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators.products import matmul
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value, concatenate
from primd.engine.layout.dtypes import DType
from primd.schemas.errors import Unsupported


def _transformed(g: Graph, x: Value, length: int, count: int, *, inverse: bool) -> Value:
    """The first `count` of `length` frequencies. The last axes are time, and real or complex."""
    *batch, given, parts = x.dims
    if parts not in (1, 2):
        raise ValueError("the last dim is neither real nor complex")
    phases = (g.iota(given).along(0, 4) * g.iota(count).along(2, 4)).combine("mod", length)
    size = g.constant(length, DType.s64).to(DType.f64)
    angles = phases.to(DType.f64) * (math.tau if inverse else -math.tau) / size
    cos, sin = (
        angles.apply(alg) / size if inverse else angles.apply(alg) for alg in ("cos", "sin")
    )
    rows = [concatenate([cos, sin], 3), concatenate([sin.apply("neg"), cos], 3)]
    basis = concatenate(rows[: int(parts)], 1).to(x.dtype).reshape((given * parts, count * 2))
    return matmul(g, x.reshape((*batch, given * parts)), basis).reshape((*batch, count, 2))


@operator("DFT")
def dft(
    g: Graph,
    x: Value,
    given_length: Value | None = None,
    given_axis: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis = x.axis(g.number(given_axis) if given_axis else axis if g.opset < 20 else -2)
    if inverse and not onesided:
        raise Unsupported("primd lacks the inverse DFT, except that with onesided = 1")
    order = [*(dim for dim in range(x.rank - 1) if dim != axis), axis, x.rank - 1]
    n, time = x.dims[axis], x.rank - 2
    length = g.number(given_length) if given_length else 2 * (n - 1) if inverse else n
    y = x.transpose(order).slice(time, 0, min(n, length // 2 + 1 if inverse else length))
    if inverse:  # each frequency also stands for its mirror image, unless it is its own
        is_own = (g.iota(y.dims[time]) * 2).combine("mod", length).combine("eq", 0)
        y = y.where(is_own.along(time, x.rank), y * 2)
    count = length // 2 + 1 if onesided and not inverse else length
    y = _transformed(g, y, length, count, inverse=bool(inverse))
    y = y.slice(x.rank - 1, 0, 1) if inverse else y
    return y.transpose(order.index(dim) for dim in range(x.rank))


@operator("STFT")
def stft(
    g: Graph,
    x: Value,
    hop: Value,
    window: Value | None = None,
    given_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x = x if x.rank == 3 else x.reshape((*x.dims, 1))  # as PyTorch exports it
    step = g.number(hop)
    length = g.number(given_length) if given_length else window.count if window else x.dims[1]
    starts = g.iota((x.dims[1] - length) // step + 1) * step
    frames = x.take(starts.along(0, 2) + g.iota(length).along(1, 2), 1)
    frames = frames * window.along(2, 4) if window else frames
    return _transformed(g, frames, length, length // 2 + 1 if onesided else length, inverse=False)
