"""Along one spatial dim, the runs of outputs that share a set of taps."""

import itertools
import math
from typing import NamedTuple

from primd.engine.layout.dtypes import ceil_div
from primd.engine.layout.geometry import Window1d


class Band(NamedTuple):
    """Output `first + i * step` reads `origin + i * stride + t * spacing` for the t-th tap."""

    first: int
    step: int
    outputs: int
    origin: int
    stride: int
    taps: range
    spacing: int

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and the highest input index read."""
        reach = (len(self.taps) - 1) * self.spacing
        last_origin = self.origin + (self.outputs - 1) * self.stride
        return self.origin + min(reach, 0), last_origin + max(reach, 0)


def forward(window: Window1d, outputs: int) -> list[Band]:
    return [
        Band(0, 1, outputs, -window.before, window.stride, range(window.kernel), window.dilation)
    ]


def transposed(window: Window1d, outputs: int) -> list[Band]:
    """Outputs a stride apart are an ordinary convolution, with some of the taps, reversed."""
    bands = {}
    period = window.stride // math.gcd(window.stride, window.dilation)
    for tap in range(min(window.kernel, period)):
        reached = tap * window.dilation - window.before  # by input 0
        first = reached % window.stride
        count = ceil_div(outputs - first, window.stride)
        taps, spacing = (
            range(tap, window.kernel, period),
            -period * window.dilation // window.stride,
        )
        bands[first] = Band(
            first, window.stride, count, (first - reached) // window.stride, 1, taps, spacing
        )
    return [band for band in bands.values() if band.outputs > 0]


def within(band: Band, extent: int) -> list[Band]:
    """`band`, cut wherever a tap enters or leaves the input, without the taps that are outside."""
    offsets = [band.origin + t * band.spacing for t in range(len(band.taps))]
    edges = {ceil_div(edge - offset, band.stride) for offset in offsets for edge in (0, extent)}
    cuts = sorted({0, band.outputs} | {edge for edge in edges if 0 < edge < band.outputs})
    pieces = []
    for start, stop in itertools.pairwise(cuts):
        moved = start * band.stride
        if inside := [t for t, offset in enumerate(offsets) if 0 <= offset + moved < extent]:
            first, taps = band.first + start * band.step, band.taps[inside[0] : inside[-1] + 1]
            origin = offsets[inside[0]] + moved
            pieces.append(
                band._replace(first=first, outputs=stop - start, origin=origin, taps=taps)
            )
    return pieces
