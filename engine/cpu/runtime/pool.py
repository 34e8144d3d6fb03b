"""The worker threads. They stay inside the driver, so they never need the GIL."""

import ctypes
import threading
from functools import cache
from typing import NamedTuple

from primd.engine.cpu.jit.intrinsics import FLUSH_BITS
from primd.engine.cpu.runtime import driver
from primd.engine.layout.dtypes import round_up

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p
_SERVICES = {
    driver.CLOCK: "clock_gettime",
    driver.YIELD: "sched_yield",
    driver.LOCK: "pthread_mutex_lock",
    driver.UNLOCK: "pthread_mutex_unlock",
    driver.WAIT: "pthread_cond_wait",
    driver.BROADCAST: "pthread_cond_broadcast",
}


class Pool(NamedTuple):
    address: int
    threads: int  # the caller, and `threads - 1` workers


@cache
def pool_of(threads: int, flush_subnormals: bool) -> Pool:
    # Never freed: the workers read it until the process ends.
    size = driver.CURSORS + (threads + 1) * driver.CURSOR_BYTES
    pool = round_up(_libc.calloc(size, 1), driver.CURSOR_BYTES)
    ctypes.c_int64.from_address(pool + driver.THREADS).value = threads
    ctypes.c_int64.from_address(pool + driver.FLUSH).value = FLUSH_BITS * flush_subnormals
    for offset, name in _SERVICES.items():
        function = ctypes.cast(getattr(_libc, name), ctypes.c_void_p)
        ctypes.c_void_p.from_address(pool + offset).value = function.value
    _libc.pthread_mutex_init(ctypes.c_void_p(pool + driver.MUTEX), None)
    _libc.pthread_cond_init(ctypes.c_void_p(pool + driver.CONDITION), None)
    for me in range(1, threads):
        threading.Thread(
            target=driver.serve, args=(pool, me), name="primd-work", daemon=True
        ).start()
    return Pool(pool, threads)
