"""Scratch buffers share memory, but never while both are in use."""

import random

import numpy as np
import pytest

from primd.engine.cpu.runtime import placement
from primd.engine.cpu.runtime.placement import Lifetime, place


def random_lifetimes(count, longest):
    rng = random.Random(count + longest)
    firsts = sorted(rng.randrange(count) for _ in range(count))
    return [Lifetime(64 * rng.randrange(50), at, at + rng.randrange(longest)) for at in firsts]


def total(buffers):
    return max(offset + x.nbytes for offset, x in zip(place(buffers), buffers, strict=True))


@pytest.mark.parametrize(("count", "longest"), [(300, 1), (300, 20), (1500, 300), (1500, 3000)])
def test_buffers_in_use_together_are_apart_and_little_is_wasted(count, longest):
    buffers = random_lifetimes(count, longest)
    nbytes, first, last = np.array(buffers).T
    start = np.array(place(buffers))
    together = (first[:, None] <= last) & (first <= last[:, None])
    overlap = np.maximum.outer(start, start) < np.minimum.outer(start + nbytes, start + nbytes)
    assert not np.triu(together & overlap, 1).any()
    most_in_use = max(nbytes[(first <= at) & (at <= last)].sum() for at in first)
    assert total(buffers) <= 1.2 * most_in_use


def test_the_largest_is_placed_first():
    """In order of use, the last would not fit the gap that the first leaves."""
    assert total([Lifetime(64, 0, 1), Lifetime(64, 1, 2), Lifetime(128, 2, 3)]) == 192


def test_a_crowd_is_not_compared_pair_by_pair(monkeypatch):
    monkeypatch.delattr(placement, "_largest_first")
    crowd = [Lifetime(64, at, 5000) for at in range(5000)]
    assert total([*crowd, Lifetime(64 * 5000, 5001, 5001)]) == 64 * 5000
