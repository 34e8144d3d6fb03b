"""An application with an engine in its process. `test_hosting` runs it, and reads what it prints.

Its steps share one process, because loading the driver takes most of a second.
"""

import ctypes
import gc
import itertools
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

import numba
import numpy as np


def global_settings():
    return {k: v for k, v in vars(numba.config).items() if k.isupper()}, dict(os.environ)


BEFORE = global_settings()

from primd.engine.cancellation import Cancellation, Cancelled  # noqa: E402
from primd.engine.catalog import describe  # noqa: E402
from primd.engine.cpu.abi import PoolState  # noqa: E402
from primd.engine.cpu.runtime import driver  # noqa: E402
from primd.engine.engine import Engine  # noqa: E402

X = np.arange(-100_000, 100_000, dtype="f4")
ABS = {"kind": "eltwise", "alg": "abs"}


def create(engine, spec):
    return engine.create(describe(spec)).primitive


def new_kernel(engine, length):
    return create(engine, {**ABS, "src": [X.size], "post_ops": [ABS] * length})


def works(primitive):
    return np.array_equal(primitive.execute({"src": X}).outputs["dst"], abs(X))


def long_sum(engine, count):
    src = {"dims": [count], "strides": [0]}
    spec = {"kind": "reduction", "alg": "norm_lp_power_p_sum", "p": 1.3, "axes": [0], "src": src}
    primitive = create(engine, spec)
    return lambda: primitive.execute({"src": np.float32([1])}).outputs["dst"]


def workers():
    return sum(thread.name == "primd-work" for thread in threading.enumerate())


def in_background(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def occupy_workers(engine):
    """Returns once a worker has joined a call that never ends. The result cancels the call."""
    cancellation, endless = Cancellation(), long_sum(engine, 10**12)
    ended = []

    def run():
        try:
            cancellation.run(endless)
        except Cancelled:
            ended.append(True)

    thread = in_background(run)
    while not ctypes.c_int64.from_address(engine.pool.address + PoolState.active).value:
        time.sleep(0.001)

    def cancel():
        cancellation.cancel()
        thread.join()
        assert ended

    return cancel


def keep_compiling(stop):
    """Each kernel is dropped at once, so code is being unloaded too."""
    engine = Engine(threads=2, capacity=0)
    for length in itertools.cycle(range(10, 20)):
        if stop.is_set():
            return
        new_kernel(engine, length)


def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def settings():
    engine = Engine(threads=2, cache_dir=Path(sys.argv[1]))
    assert works(new_kernel(engine, 0))
    assert global_settings() == BEFORE
    folder = Path(driver.run.stats.cache_path)
    assert folder.parent == Path(sys.argv[1]) and any(folder.glob("run*.nbc"))
    engine.close()


def closing():
    first, second = Engine(threads=3), Engine(threads=3)
    primitive = new_kernel(first, 0)
    assert workers() == 2
    first.close()
    first.close()
    assert workers() == 2
    cancel = occupy_workers(second)
    second.close()
    assert workers() == 0
    cancel()
    assert works(primitive) and workers() == 0


def closing_under_a_call():
    engine, results = Engine(threads=3), []
    total = long_sum(engine, 2**24)
    caller = in_background(lambda: results.append(total()))
    time.sleep(0.005)
    engine.close()
    caller.join()
    assert results == [total()]


def forgetting():
    primitive = new_kernel(Engine(threads=3), 0)
    assert workers() == 2  # the primitive still has a use for them
    del primitive
    gc.collect()
    while workers():
        time.sleep(0.001)


def forking():
    engine, stop = Engine(threads=2), threading.Event()
    primitive, cancel = new_kernel(engine, 0), occupy_workers(engine)
    compiler = in_background(lambda: keep_compiling(stop))

    def child():
        assert workers() == 0
        assert works(primitive) and workers() == 1
        occupy_workers(engine)()
        assert works(new_kernel(engine, 1))

    for _ in range(int(sys.argv[2])):
        in_child(child)
    stop.set()
    compiler.join()
    cancel()
    assert works(primitive)


def leaving():
    """With a call and a compilation under way, on threads that the exit does not wait for."""
    occupy_workers(Engine(threads=2))
    in_background(lambda: keep_compiling(threading.Event()))
    time.sleep(0.05)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)  # of Python's own
    gc.freeze()
    for step in (settings, closing, closing_under_a_call, forgetting, forking, leaving):
        step()
        print(step.__name__, flush=True)
