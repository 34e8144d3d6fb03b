"""What a graph holds, and what it may take while it is created."""

from dataclasses import replace

import numpy as np
import pytest

import primd
from primd.engine.catalog import describe
from primd.engine.limits import DEFAULT_LIMITS
from primd.schemas.errors import OverLimit
from tests.allocations import peak_bytes
from tests.graphs import creation, run, weights
from tests.harness import new_engine

MIB = 1 << 20
SIDE = 512  # of a square of 1 MiB


def limited(size):
    names = ("max_output_bytes", "max_scratch_bytes", "max_plan_bytes", "max_packed_bytes")
    return new_engine(limits=replace(DEFAULT_LIMITS, **dict.fromkeys(names, size)))


def square(g, value):
    return g.constant(np.full((SIDE, 1), value, "f4")) + np.zeros((1, SIDE), "f4")


def test_steps_are_no_cache_entries():
    g = primd.Graph()
    x = g.input("x", [4, 8])
    for width in range(9, 20):
        x = g.step("softmax", src=x @ weights(x.shape[1], width))
    engine = new_engine(capacity=2)
    kept = engine.create(describe({"kind": "softmax", "src": [2]})).primitive
    creation(engine, g.spec(y=x))
    assert engine.cache.peek(kept.problem.id) is kept
    assert (engine.cache.misses, engine.cache.evictions) == (2, 0)


def test_a_chain_of_constant_steps_keeps_only_what_is_live():
    g = primd.Graph()
    folded = square(g, 0)
    for _ in range(40):
        folded = folded + 1
    spec, engine = g.spec(y=g.input("x", [1]) + folded), limited(4 * MIB)
    peak = peak_bytes(lambda: creation(engine, spec))
    assert peak < 6 * MIB and engine.cache.bytes < 1.1 * MIB
    assert (run(engine, spec, x=np.float32([2]))["y"] == 42).all()


@pytest.mark.parametrize(("is_folded", "limit"), [(False, "PACKED"), (True, "SCRATCH")])
def test_too_many_live_constants_are_refused_before_they_are_computed(is_folded, limit):
    g = primd.Graph()
    x, squares = g.input("x", [1]), [square(g, value) for value in range(40)]
    y = x + g.step("sum", srcs=squares) if is_folded else sum(squares, x)
    engine = limited(8 * MIB)

    def refuse():
        with pytest.raises(OverLimit, match=f"PRIMD_MAX_{limit}_BYTES"):
            creation(engine, g.spec(y=y))

    assert peak_bytes(refuse) < 8 * MIB


@pytest.mark.parametrize("rows", [2, "rows"])
def test_a_model_over_the_packed_budget_is_refused_and_evicts_nothing(rows):
    def layers(count):
        g = primd.Graph()
        x = g.input("x", [rows, SIDE])
        for _ in range(count):
            x = x @ weights(SIDE, SIDE)
        return g.spec(y=x)

    engine, small = new_engine(limits=replace(DEFAULT_LIMITS, max_packed_bytes=3 * MIB)), layers(2)
    creation(engine, small)
    with pytest.raises(OverLimit, match="PRIMD_MAX_PACKED_BYTES"):
        creation(engine, layers(4))
    assert creation(engine, small).hit and len(engine.cache) == 1
