"""Along one spatial dim, the bands: evenly spaced outputs that all use the same taps."""

import math
from typing import NamedTuple

import numpy as np

from primd.engine.layout.dtypes import Array, ceil_div
from primd.engine.layout.geometry import Window1d
from primd.engine.ops.lowering.operands import Classes


class Band(NamedTuple):
    """Output `first + i * step` reads `origin + i * stride + t * spacing` for the t-th tap.

    A band of several `phases` stands for as many neighbors, each an output and a tap further on.
    """

    first: int
    step: int
    outputs: int
    origin: int
    stride: int
    taps: range
    spacing: int
    phases: int = 1

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and the highest input index read."""
        reach = (len(self.taps) - 1) * self.spacing
        last_origin = self.origin + (self.outputs - 1) * self.stride
        return self.origin + min(reach, 0), last_origin + max(reach, 0)

    def classes(self, extent: int) -> Classes:
        """Cuts the outputs wherever a tap enters or leaves the input."""
        count, (lowest, highest) = len(self.taps), self.span
        if lowest >= 0 and highest < extent:
            return Classes(*np.array([[0], [count], [self.outputs]]))
        offsets = self.origin + self.spacing * np.arange(count)
        crossings = [_ceil_div(edge - offsets, self.stride) for edge in (0, extent)]
        cuts = np.unique(np.append(np.clip(crossings, 0, self.outputs), (0, self.outputs)))
        origins = self.origin + self.stride * cuts[:-1]
        if self.spacing < 0:  # the taps run backwards, so see the input from its other end
            origins = extent - 1 - origins
        first, stop = (
            _ceil_div(edge - origins, abs(self.spacing)).clip(0, count) for edge in (0, extent)
        )
        return Classes(first, stop, np.diff(cuts))


def reached(bands: list[Band], extent: int) -> range:
    """The indices of the input, and of the padding around it that `bands` read."""
    lowest, highest = zip(*(band.span for band in bands), strict=True)
    return range(min(0, *lowest), max(extent - 1, *highest) + 1)


def forward(window: Window1d, outputs: int) -> list[Band]:
    """In a convolution, every output has every tap."""
    return [
        Band(0, 1, outputs, -window.before, window.stride, range(window.kernel), window.dilation)
    ]


def transposed(window: Window1d, outputs: int) -> list[Band]:
    """In a deconvolution, outputs a stride apart are a convolution with some taps, reversed.

    With a kernel of 3 and a stride of 2, even outputs have taps 0 and 2, and odd ones have tap 1.
    """
    bands = {}
    period = window.stride // math.gcd(window.stride, window.dilation)
    for tap in range(min(window.kernel, period)):
        target = tap * window.dilation - window.before  # the output that input 0 adds to
        first = target % window.stride
        count = ceil_div(outputs - first, window.stride)
        bands[first] = Band(
            first=first,
            step=window.stride,
            outputs=count,
            origin=(first - target) // window.stride,
            stride=1,
            taps=range(tap, window.kernel, period),
            spacing=-period * window.dilation // window.stride,
        )
    return [band for band in bands.values() if band.outputs > 0]


def side_by_side(bands: list[Band]) -> list[Band]:
    """Joins the bands that read the same inputs, and whose outputs and taps are neighbors."""
    joined: dict[Band, Band] = {}  # by the band that would come next
    for band in bands:
        earlier = joined.pop(band, None)
        taps = range(band.taps.start + 1, band.taps[-1] + 2, band.taps.step)
        following = band._replace(first=band.first + 1, taps=taps)
        joined[following] = earlier._replace(phases=earlier.phases + 1) if earlier else band
    return list(joined.values())


def _ceil_div(numerators: Array, divisor: int) -> Array:
    return -(-numerators // divisor)
