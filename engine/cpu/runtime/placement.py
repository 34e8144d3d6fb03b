"""Places buffers in one block of memory, so that those in use at the same time do not overlap."""

import bisect
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from primd.engine.cancellation import checkpoint

# Placing the largest first packs best, but compares every two buffers whose lifetimes meet.
_MAX_PAIRS_PER_BUFFER = 16
_ALWAYS_AFFORDABLE_PAIRS = 50_000


class Lifetime(NamedTuple):
    """A buffer that is in use from launch `first` to launch `last`, inclusive."""

    nbytes: int
    first: int
    last: int


def place(buffers: Sequence[Lifetime]) -> list[int]:
    """The offset of each of `buffers`, which are in order of first use."""
    most_pairs = max(_MAX_PAIRS_PER_BUFFER * len(buffers), _ALWAYS_AFFORDABLE_PAIRS)
    conflicts = _conflicts(buffers, most_pairs)
    return _in_order_of_use(buffers) if conflicts is None else _largest_first(buffers, conflicts)


def _conflicts(buffers: Sequence[Lifetime], most_pairs: int) -> list[list[int]] | None:
    """For each buffer, the others whose lifetimes meet its own; None if there are too many."""
    conflicts: list[list[int]] = []
    alive: list[int] = []
    lasts, pairs = [buffer.last for buffer in buffers], 0
    for index, (_, first, _) in enumerate(buffers):
        alive = [other for other in alive if lasts[other] >= first]
        pairs += len(alive)
        if pairs > most_pairs:
            return None
        for other in alive:
            conflicts[other].append(index)
        conflicts.append(alive.copy())
        alive.append(index)
    return conflicts


def _largest_first(buffers: Sequence[Lifetime], conflicts: list[list[int]]) -> list[int]:
    """Each buffer takes the lowest gap between the larger ones that it conflicts with."""
    sizes, ranges = [buffer.nbytes for buffer in buffers], [(0, 0)] * len(buffers)
    for index in sorted(range(len(buffers)), key=sizes.__getitem__, reverse=True):
        if len(conflicts[index]) > _MAX_PAIRS_PER_BUFFER or not index % 256:
            checkpoint()
        nbytes, start = sizes[index], 0
        for low, high in sorted(filter(any, map(ranges.__getitem__, conflicts[index]))):
            if start + nbytes <= low:
                break
            if high > start:
                start = high
        ranges[index] = (start, start + nbytes)
    return [start for start, _ in ranges]


def _in_order_of_use(buffers: Sequence[Lifetime]) -> list[int]:
    """As malloc would: each buffer takes the smallest gap that holds it, and later frees it."""
    heap, offsets = _Heap(), []
    alive: list[tuple[int, int, int]] = []  # (last use, start, end), the next to be freed first
    for nbytes, first, last in buffers:
        checkpoint()
        while alive and alive[0][0] < first:
            _, start, end = heapq.heappop(alive)
            heap.free(start, end)
        start = heap.allocate(nbytes) if nbytes else 0
        if nbytes:
            heapq.heappush(alive, (last, start, start + nbytes))
        offsets.append(start)
    return offsets


class _Heap:
    """Everything from `_top` up is free. Below it are gaps, no two of which touch."""

    def __init__(self) -> None:
        self._top = 0
        self._gaps: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_of: dict[int, int] = {}  # a gap's end, by its start
        self._start_of: dict[int, int] = {}  # and the reverse

    def allocate(self, nbytes: int) -> int:
        best = bisect.bisect_left(self._gaps, (nbytes, 0))
        if best == len(self._gaps):
            self._top += nbytes
            return self._top - nbytes
        size, start = self._gaps[best]
        self._remove(start)
        if size > nbytes:
            self.free(start + nbytes, start + size)
        return start

    def free(self, start: int, end: int) -> None:
        if end in self._end_of:
            end = self._remove(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        if end == self._top:
            self._top = start
        else:
            bisect.insort(self._gaps, (end - start, start))
            self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> int:
        """Forgets the gap at `start`, and returns its end."""
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._gaps[bisect.bisect_left(self._gaps, (end - start, start))]
        return end
