"""Adds up the lanes of many vectors at once, two vectors to each addition."""

from collections.abc import Sequence
from typing import NamedTuple

from primd.engine.cpu.jit.values import Value, concatenate
from primd.engine.layout.dtypes import power_of_two_from

_QUAD = 4  # lanes in 128 bits, within which shuffles are cheapest
Label = tuple[int, int]  # the position of a vector, and one of its groups of lanes


class LaneSums(NamedTuple):
    vectors: list[Value]
    labels: list[list[Label]]  # of the sum in each of their lanes

    def gather(self, wanted: Sequence[Label]) -> Value:
        """A vector of just these sums."""
        holders = [i for i, labels in enumerate(self.labels) if set(labels) & set(wanted)]
        holders += holders[-1:] * (power_of_two_from(len(holders)) - len(holders))
        labels = [label for i in holders for label in self.labels[i]]
        joined = concatenate([self.vectors[i] for i in holders])
        return joined.shuffle([labels.index(label) for label in wanted])


def sum_lanes(vectors: Sequence[Value], groups: int) -> LaneSums:
    """The sum of each of `groups` equal runs of lanes, in each vector.

    Neighbors are added first, so the bits of a sum do not depend on the other vectors.
    """
    lanes = vectors[0].lanes
    run = lanes // groups
    labels = [[(i, lane // run) for lane in range(lanes)] for i in range(len(vectors))]
    sums = LaneSums(list(vectors), labels)
    for level in range(run.bit_length() - 1):
        # The first two levels add neighboring lanes, and the others neighboring quads.
        sums = _halved(sums, 1, _QUAD) if level < 2 else _halved(sums, _QUAD, lanes)
    return sums


def _halved(sums: LaneSums, distance: int, block: int) -> LaneSums:
    """Each block of a result has the pairs of that block in one vector, then in the next."""
    lanes = sums.vectors[0].lanes
    firsts = [
        source + start + lane
        for start in range(0, lanes, block)
        for source in (0, lanes)
        for lane in range(block)
        if lane // distance % 2 == 0
    ]
    seconds = [lane + distance for lane in firsts]
    halved = LaneSums([], [])
    for i in range(0, len(sums.vectors), 2):
        j = min(i + 1, len(sums.vectors) - 1)
        x, y, labels = sums.vectors[i], sums.vectors[j], sums.labels[i] + sums.labels[j]
        halved.vectors.append(x.shuffle(firsts, y) + x.shuffle(seconds, y))
        halved.labels.append([labels[lane] for lane in firsts])
    return halved
