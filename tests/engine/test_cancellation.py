"""Cancelled work stops, plans have a budget, and callers share the workers."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from primd.engine.cache import Cache
from primd.engine.cancellation import Cancellation, Cancelled, OverAllowance, checkpoint
from primd.engine.catalog import KINDS, describe
from primd.engine.cpu.abi import PoolState
from primd.engine.cpu.runtime import program
from primd.engine.limits import Limits
from primd.engine.ops.kind import Declined
from primd.engine.workbench.samples import sample_inputs
from primd.schemas.errors import OverLimit, Unsupported
from tests.costly import ENDLESS, NORM, SLOW_TO_PLAN, blocked, repeated
from tests.harness import check, create, new_engine, poisoned_scratch
from tests.waiting import eventually


def word(engine, offset):
    return ctypes.c_int64.from_address(engine.pool.address + offset)


@pytest.mark.parametrize("name", ENDLESS)
def test_a_running_kernel_stops(engine, name):
    primitive, cancellation = create(engine, ENDLESS[name]), Cancellation()
    threading.Timer(0.05, cancellation.cancel).start()
    with pytest.raises(Cancelled):
        cancellation.run(lambda: primitive.execute({"src": np.float32([1.5])}))
    check(engine, {"kind": "eltwise", "alg": "exp", "src": [300_000]})


def test_a_deep_product_stops_inside_its_only_tile(engine):
    spec = {"kind": "matmul", "src": [4, 10_000], "weights": [10_000, 4]}
    inputs, cancellation = sample_inputs(describe(spec)), Cancellation()
    primitive = create(engine, spec, {"weights": inputs.pop("weights")})
    dst = np.full((4, 4), np.nan, "f4")
    with poisoned_scratch(primitive.program.scratch_bytes):
        # The flag is a word of the kernel's own scratch, which it writes as the tile begins.
        program._arena.memory[:] = 0
        frame_bytes = primitive.program.kernels[0].frame_bytes
        cancellation.address = program._arena.start + frame_bytes
        cancellation.run(lambda: primitive.program.run([inputs["src"], dst]))
        assert program._arena.memory[frame_bytes:].any()
    assert np.isnan(dst).all()


def test_no_tile_starts_once_cancelled(engine):
    """A launch this small is not shared, and its kernel never reads the flag."""
    primitive = create(engine, {"kind": "eltwise", "alg": "abs", "src": [8]})
    cancellation, dst = Cancellation(), np.zeros(8, "f4")
    cancellation.cancel()
    with suppress(Cancelled):
        cancellation.run(lambda: primitive.program.run([np.ones(8, "f4"), dst]))
    assert not dst.any()


def test_a_cancelled_creation_leaves_nothing_behind():
    engine, cancellation = new_engine(), Cancellation()
    threading.Timer(0.05, cancellation.cancel).start()
    with pytest.raises(Cancelled):
        cancellation.run(lambda: create(engine, SLOW_TO_PLAN))
    assert engine.cache.peek(describe(SLOW_TO_PLAN).id) is None


def test_whoever_waits_for_a_cancelled_build_takes_it_over():
    cache, first, started = Cache(2), Cancellation(), threading.Event()

    def endless():
        started.set()
        while True:
            checkpoint()
            time.sleep(0.001)

    with ThreadPoolExecutor(1) as pool:
        abandoned = pool.submit(first.run, lambda: cache.get_or_build("a", endless))
        started.wait()
        with pytest.raises(OverAllowance):  # waiting counts as work
            Cancellation(0.03).run(lambda: cache.get_or_build("a", lambda: 1))
        threading.Timer(0.05, first.cancel).start()
        assert cache.get_or_build("a", lambda: 2) == (2, False)
    assert isinstance(abandoned.exception(), Cancelled)
    assert (cache.hits, cache.misses) == (0, 1)


def test_a_launch_takes_the_workers_once_they_are_free(engine):
    spec = {**NORM, "src": repeated(10**8)}
    primitive = create(engine, spec)
    alone = primitive.execute({"src": np.float32([1.5])}).outputs["dst"]
    owned, first = word(engine, PoolState.owned), word(engine, PoolState.job_first_tile)
    owned.value, cancellation = 1, Cancellation()
    endless = create(engine, NORM)
    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(cancellation.run, lambda: endless.execute({"src": np.float32([1.5])}))
            time.sleep(0.3)
            owned.value = 0
            eventually(lambda: owned.value and first.value > 0, seconds=30)
            joined = pool.submit(primitive.execute, {"src": np.float32([1.5])})
            time.sleep(0.02)
        finally:
            cancellation.cancel()
    assert joined.result().outputs["dst"] == alone


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "concat", "axis": 0, "srcs": [blocked(12)] * 1000},
        {"kind": "convolution", "src": [1, 1, 2 * 10**7], "weights": [1, 1, 10**7], "dilations": 2},
        {"kind": "convolution", "src": [1, 1, 2 * 10**8], "weights": [1, 1, 10**8], "dilations": 2},
    ],
    ids=["concat", "1e7 taps", "1e8 taps"],
)
def test_a_plan_past_its_budget_is_refused_before_it_is_made(engine, spec):
    with pytest.raises(OverLimit, match=r"PRIMD_MAX_(PLAN|SCRATCH)_BYTES"):
        Cancellation(allowance=0.1).run(lambda: create(engine, spec))


def test_a_cached_step_counts_against_the_budget_too():
    steps = [{"kind": "reorder", "args": {"src": "x", "dst": f"y{i}"}} for i in range(9)]
    graph = {"kind": "graph", "inputs": {"x": blocked(3)}, "steps": steps}
    engine = new_engine(limits=Limits(max_plan_bytes=64 * 4096))
    create(engine, {**graph, "outputs": [f"y{i}" for i in range(8)]})
    with pytest.raises(OverLimit, match="its steps"):
        create(engine, {**graph, "outputs": [f"y{i}" for i in range(9)]})


@pytest.mark.parametrize("alg", ["nearest", "linear"])
def test_a_long_resampling_holds_no_table(each_isa, alg, monkeypatch):
    spec = {"kind": "resampling", "alg": alg, "src": [1, 1, 99_991]}
    longest = create(each_isa, {**spec, "dst": [1, 1, 2**26]})
    assert not longest.packed and longest.program.scratch_bytes < 2 << 20
    add = {"kind": "binary", "alg": "add", "mask": 4}
    monkeypatch.setattr("primd.engine.ops.resampling._MAX_KEPT_OUTPUTS", 2**16)
    for outputs in (2**16, 2**16 + 1, 140_003):
        check(each_isa, {**spec, "dst": [1, 1, outputs], "post_ops": [add]})


@pytest.mark.parametrize(
    ("spec", "dst"),
    [
        ({"src": [1, 1, 2, 2, 2], "kernel": 2**31, "padding_l": 2**31 - 2, "padding_r": 0}, 7),
        ({"src": {"dims": [1, 1, 4], "strides": [1, 1, 2**40]}, "kernel": 1, "strides": 2**31}, 0),
    ],
)
def test_numbers_past_64_bits_in_a_launch(engine, spec, dst):
    primitive = create(engine, {"kind": "pooling", "alg": "max", **spec})
    # Directly, since the second's buffer would be terabytes, of which it reads one element.
    primitive.program.run([np.arange(8, dtype="f4"), found := np.empty(1, "f4")])
    assert found == dst


def test_a_problem_that_every_implementation_declines_is_refused(monkeypatch):
    def decline(_):
        raise Declined("not today")

    monkeypatch.setitem(
        KINDS, "reorder", replace(KINDS["reorder"], implementations={"jit": decline})
    )
    with pytest.raises(Unsupported, match="not today"):
        create(new_engine(), {"kind": "reorder", "src": [4]})
