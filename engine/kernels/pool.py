"""The worker threads. They stay inside the driver, so they never need the GIL."""

import ctypes
import math
import os
import threading
from functools import cache
from pathlib import Path

from engine.core.dtypes import round_up
from engine.kernels import driver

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


@cache
def pool_of(threads: int) -> int:
    """The address of a pool in which the caller and `threads - 1` workers take part."""
    # Never freed: the workers read it until the process ends.
    size = driver.CURSORS + (threads + 1) * driver.CURSOR_BYTES
    pool = round_up(_libc.calloc(size, 1), driver.CURSOR_BYTES)
    ctypes.c_int64.from_address(pool + driver.THREADS).value = threads
    for offset, name in _SERVICES.items():
        function = ctypes.cast(getattr(_libc, name), ctypes.c_void_p)
        ctypes.c_void_p.from_address(pool + offset).value = function.value
    _libc.pthread_mutex_init(ctypes.c_void_p(pool + driver.MUTEX), None)
    _libc.pthread_cond_init(ctypes.c_void_p(pool + driver.CONDITION), None)
    for me in range(1, threads):
        threading.Thread(
            target=driver.serve, args=(pool, me), name="primd-work", daemon=True
        ).start()
    return pool


def usable_cpus(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The CPUs that this process may run on, or fewer if its cgroup's quota allows fewer."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    group = next((word[3:].lstrip("/") for word in _words(own) if word.startswith("0::")), "")
    folders = [cgroups / folder for folder in (Path(group), *Path(group).parents)]
    quotas = [_words(folder / "cpu.max") for folder in folders]
    version1 = (cgroups / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period"))
    quotas.append([word for path in version1 for word in _words(path)])
    for quota in quotas:
        if len(quota) == 2 and quota[0].isdigit():
            cpus = min(cpus, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cpus, 1)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
