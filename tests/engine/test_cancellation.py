"""Cancelled work stops, and callers share the workers."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from primd.engine.cache import Cache
from primd.engine.cancellation import Cancellation, Cancelled, OverAllowance, checkpoint
from primd.engine.catalog import describe
from primd.engine.cpu.abi import PoolState
from primd.engine.cpu.runtime import program
from primd.engine.workbench.samples import sample_inputs
from tests.costly import ENDLESS, NORM, SLOW_TO_PLAN, repeated
from tests.harness import check, create, new_engine, poisoned_scratch
from tests.waiting import eventually


def pool_word(engine, offset):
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
    with pytest.raises(Cancelled):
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
    owned, first = pool_word(engine, PoolState.owned), pool_word(engine, PoolState.job_first_tile)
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
