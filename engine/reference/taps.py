"""Sliding windows in NumPy."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.geometry import Slide
from primd.schemas.errors import OverLimit

_MAX_TAPS = 1 << 17  # each is a step of a Python loop
Index = tuple[slice, ...]


def taps(slides: Sequence[Slide], outputs: Dims) -> Iterator[tuple[Dims, Index, Index]]:
    """Each tap, the outputs for which it lands inside the input, and where it lands for them."""
    along = []
    spans = (
        min(s.kernel, (s.extent + n * s.stride) // s.dilation + 2)
        for s, n in zip(slides, outputs, strict=True)
    )
    if math.prod(spans) > _MAX_TAPS:
        raise OverLimit(
            f"the reference takes windows of up to {_MAX_TAPS:,} taps; use a smaller kernel"
        )
    for slide, count in zip(slides, outputs, strict=True):
        landings = []
        lowest = max((slide.before - (count - 1) * slide.stride) // slide.dilation, 0)
        for tap in range(
            lowest, min((slide.extent + slide.before) // slide.dilation + 1, slide.kernel)
        ):
            checkpoint()
            at = np.arange(count) * slide.stride - slide.before + tap * slide.dilation
            (inside,) = np.nonzero((at >= 0) & (at < slide.extent))
            if inside.size:
                first, last = inside[0], inside[-1]
                landings.append(
                    (tap, slice(first, last + 1), slice(at[first], at[last] + 1, slide.stride))
                )
        along.append(landings)
    everything = (slice(None),) * 2
    for choice in itertools.product(*along):
        checkpoint()
        tap_index, written, read = zip(*choice, strict=True)
        yield tap_index, everything + written, everything + read
