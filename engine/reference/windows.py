"""Sliding windows in NumPy."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from engine.core.dtypes import Dims
from engine.core.geometry import Slide

Index = tuple[slice, ...]


def taps(slides: Sequence[Slide], outputs: Dims) -> Iterator[tuple[Dims, Index, Index]]:
    """Each tap, the outputs for which it lands inside the input, and where it lands for them."""
    along = []
    for slide, count in zip(slides, outputs, strict=True):
        landings = []
        for tap in range(slide.kernel):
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
        tap_index, written, read = zip(*choice, strict=True)
        yield tap_index, everything + written, everything + read
