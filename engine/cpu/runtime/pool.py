"""The worker threads. They stay inside the driver, so they never need the GIL."""

import ctypes
import os
import threading
import weakref

from primd.engine.cpu.abi import LINE_PAIR, LibcFunction, PoolState
from primd.engine.cpu.jit.intrinsics import FLUSH_BITS
from primd.engine.cpu.jit.locks import fork_safe_lock
from primd.engine.cpu.runtime import driver
from primd.engine.layout.dtypes import round_up

_libc = ctypes.CDLL(None)
_lock = fork_safe_lock()


class Workers:
    """A `PoolState`, and the threads that serve it. Each of them keeps this object alive."""

    def __init__(self, threads: int, flush_subnormals: bool) -> None:
        self._count, self._flush_subnormals = threads, flush_subnormals
        cursors = threads * LINE_PAIR
        self._memory = ctypes.create_string_buffer(LINE_PAIR + PoolState.nbytes + cursors)
        self.address = round_up(ctypes.addressof(self._memory), LINE_PAIR)
        self.stopped = False
        self.reset()
        _all_workers.add(self)

    def reset(self) -> None:
        """Returns to the state before any thread started. The address stays: programs hold it."""
        self._threads: list[threading.Thread] = []
        self._process, self.started = os.getpid(), self.stopped
        ctypes.memset(self._memory, 0, len(self._memory))
        self._write(PoolState.threads, self._count)
        self._write(PoolState.flush_bits, FLUSH_BITS if self._flush_subnormals else 0)
        self._write(PoolState.stopping, self.stopped)
        for name, annotation in PoolState.fields.items():
            if annotation == LibcFunction:
                function = ctypes.cast(getattr(_libc, name), ctypes.c_void_p)
                self._write(getattr(PoolState, name), function.value or 0)
        _libc.pthread_mutex_init(self._pointer(PoolState.mutex), None)
        _libc.pthread_cond_init(self._pointer(PoolState.condition), None)

    def start(self) -> None:
        with _lock:
            if self.started:
                return
            self.started = True
            for me in range(1, self._count):
                thread = threading.Thread(None, self._serve, "primd-work", [me], daemon=True)
                thread.start()
                self._threads.append(thread)

    def stop(self) -> None:
        """Each worker returns after the tiles that it has claimed. Their caller does the rest."""
        self.stopped = True
        if self._process != os.getpid():  # just forked, and the mutex is not yet reset
            return
        _libc.pthread_mutex_lock(self._pointer(PoolState.mutex))
        self._write(PoolState.stopping, 1)
        _libc.pthread_mutex_unlock(self._pointer(PoolState.mutex))
        _libc.pthread_cond_broadcast(self._pointer(PoolState.condition))

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _serve(self, me: int) -> None:
        driver.serve(self.address, me)

    def _pointer(self, field: int) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.address + field)

    def _write(self, field: int, word: int) -> None:
        ctypes.c_int64.from_address(self.address + field).value = word


class _Lease:
    """The pools that share some workers all hold this. The workers stop when it is freed."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        # At exit they are left asleep: woken, they would return into an interpreter that is ending.
        weakref.finalize(self, workers.stop).atexit = False


class Pool:
    """One user's share of the workers. It lasts until `release`, or while anything refers to it."""

    def __init__(self, lease: _Lease, threads: int) -> None:
        self._lease: _Lease | None = lease
        self.workers = lease.workers
        self.address = lease.workers.address
        self.threads = threads  # the caller, and `threads - 1` workers

    def release(self) -> None:
        """The last user stops the workers and waits for them. Calls then run on one thread."""
        self._lease = None
        if self.workers.stopped:
            self.workers.join()


_all_workers: weakref.WeakSet[Workers] = weakref.WeakSet()
_leases: weakref.WeakValueDictionary[tuple[int, bool], _Lease] = weakref.WeakValueDictionary()


def pool_of(threads: int, flush_subnormals: bool) -> Pool:
    """Pools with equal settings share their workers. The driver must be loaded."""
    key = (threads, flush_subnormals)
    with _lock:
        lease = _leases.get(key) or _leases.setdefault(key, _Lease(Workers(*key)))
    lease.workers.start()
    return Pool(lease, threads)


def _forget_parents_threads() -> None:
    """A child has neither the workers nor the calls that had them. Its first call starts more."""
    for workers in _all_workers:
        workers.reset()


os.register_at_fork(after_in_child=_forget_parents_threads)
