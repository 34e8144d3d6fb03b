import ctypes
import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from primd.engine.cache import Cache
from primd.engine.catalog import describe
from primd.engine.cpu.jit.kernel import loaded_kernels
from tests.harness import create, new_engine
from tests.waiting import eventually


def chain(length, n=64):
    ops = [{"kind": "eltwise", "alg": "abs"}] * length
    return {"kind": "eltwise", "alg": "square", "src": [n], "post_ops": ops}


def kernels(primitive):
    return set(primitive.program.kernels)


def test_the_least_recently_used_goes_first():
    cache = Cache(2)
    for key in "abac":
        cache.get_or_build(key, key.upper)
    assert [cache.peek(key) for key in "abc"] == ["A", None, "C"]
    assert (cache.hits, cache.misses, cache.evictions) == (1, 3, 1)


def test_shared_bytes_count_once_against_the_budget():
    cache = Cache(10, 100, lambda entry: entry)
    cache.put("a", {"weights": 60})
    cache.put("b", {"weights": 60})
    assert (len(cache), cache.bytes) == (2, 60)
    cache.put("c", {"other": 60})
    assert (len(cache), cache.bytes) == (1, 60)


def test_a_failed_build_is_not_remembered():
    cache = Cache(2)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_build("a", lambda: 1 / 0)
    assert cache.get_or_build("a", lambda: 1) == (1, False)


def test_simultaneous_misses_compile_once():
    own, problem, barrier = new_engine(), describe(chain(9)), threading.Barrier(6)

    def create_at_once(_):
        barrier.wait()
        return own.create(problem)

    with ThreadPoolExecutor(6) as pool:
        creations = list(pool.map(create_at_once, range(6)))
    assert len({id(c.primitive) for c in creations}) == 1
    assert (own.cache.misses, own.cache.hits) == (1, 5)


def test_new_shapes_and_scalars_reuse_kernels(engine):
    def dense(m, k, n, alpha):
        ops = [{"kind": "eltwise", "alg": "elu", "alpha": alpha}]
        spec = {"kind": "matmul", "src": [m, k], "weights": [k, n], "post_ops": ops}
        return create(engine, spec, {"weights": np.ones((k, n), "f4")})

    assert kernels(dense(64, 64, 64, 1)) == kernels(dense(1, 1001, 37, 0.5))


def test_bound_weights_are_packed_once(engine):
    weights = {"weights": np.arange(6400, dtype="f4").reshape(64, 100)}
    first, second = (
        create(engine, {"kind": "matmul", "src": [m, 64], "weights": [64, 100]}, weights)
        for m in (1, 50)
    )
    assert sum(first.packed[c] for c in first.packed.keys() & second.packed.keys()) >= 25600
    assert len(first.program.kernels) == len(second.program.kernels) == 1


def test_eviction_frees_code():
    own = new_engine(capacity=2)
    gc.collect()
    before = loaded_kernels()
    libraries = []
    for length in range(10, 20):
        (kernel,) = kernels(create(own, chain(length)))
        libraries.append((kernel.code.address, ctypes.string_at(kernel.code.address, 64)))
    assert loaded_kernels() == before + 2

    def still_mapped():
        """A later kernel may have been loaded at the same address, so the bytes are compared."""
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            for address, code in libraries:
                with suppress(OSError):
                    if os.pread(memory.fileno(), len(code), address) == code:
                        yield address

    eventually(lambda: len(set(still_mapped())) <= 2, seconds=10)  # another thread unloads
    assert len(set(still_mapped())) == 2


def test_eviction_never_hurts_a_running_call():
    own, stop = new_engine(capacity=1), threading.Event()
    x = np.arange(100_000, dtype="f4")

    def keep_running(primitive):
        runs = 0
        while not stop.is_set():
            np.testing.assert_array_equal(primitive.execute({"src": x}).outputs["dst"], x * x)
            runs += 1
        return runs

    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(keep_running, create(own, chain(20 + i, len(x)))) for i in range(3)]
        for length in range(23, 29):
            create(own, chain(length))
        stop.set()
    assert all(future.result() > 0 for future in running)
    assert own.cache.evictions == 8


def test_a_program_keeps_its_code_loaded():
    primitive = create(new_engine(capacity=0), chain(30))
    program, kernel = primitive.program, weakref.ref(primitive.program.kernels[0])
    del primitive
    gc.collect()
    assert kernel() is not None
    program.run([np.full(64, -3, "f4"), dst := np.zeros(64, "f4")])
    assert (dst == 9).all()
