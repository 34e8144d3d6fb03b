"""Sliding windows in NumPy."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.geometry import Window1d
from primd.schemas.errors import OverLimit

_MAX_TAPS = 1 << 17  # each is a step of a Python loop
Index = tuple[slice, ...]


def taps(windows: Sequence[Window1d], outputs: Dims) -> Iterator[tuple[Dims, Index, Index]]:
    """Yields each tap, the outputs for which it is not in padding, and the inputs it reads."""
    spans = (
        min(w.kernel, (w.extent + n * w.stride) // w.dilation + 2)
        for w, n in zip(windows, outputs, strict=True)
    )
    if math.prod(spans) > _MAX_TAPS:
        raise OverLimit(
            f"the reference takes windows of up to {_MAX_TAPS:,} taps; use a smaller kernel"
        )
    along = [list(_taps_along(*pair)) for pair in zip(windows, outputs, strict=True)]
    everything = (slice(None),) * 2
    for choice in itertools.product(*along):
        checkpoint()
        tap_index, written, read = zip(*choice, strict=True)
        yield tap_index, everything + written, everything + read


def _taps_along(window: Window1d, count: int) -> Iterator[tuple[int, slice, slice]]:
    """The same for one dim, which has `count` outputs."""
    start = max((window.before - (count - 1) * window.stride) // window.dilation, 0)
    stop = min((window.extent + window.before) // window.dilation + 1, window.kernel)
    for tap in range(start, stop):
        checkpoint()
        at = np.arange(count) * window.stride - window.before + tap * window.dilation
        (inside,) = np.nonzero((at >= 0) & (at < window.extent))
        if inside.size:
            first, last = inside[0], inside[-1]
            yield tap, slice(first, last + 1), slice(at[first], at[last] + 1, window.stride)
