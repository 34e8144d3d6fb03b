"""Child processes for work that would hold the GIL for long, such as parsing large JSON.

A thread is no help there: one call into a parser keeps the GIL until it returns. A worker is
started when first needed, and ends when its pipe closes. Only our own objects are pickled.
"""

import asyncio
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, TypeVar

import numpy as np

from primd.schemas.errors import Busy
from primd.schemas.wire import Array, raw
from primd.service.children import child_environment

T = TypeVar("T")

_threads = ThreadPoolExecutor(4, "primd-worker")  # each waits on a process of its own
_thread_state = threading.local()


async def run(work: Callable[[], T]) -> T:
    """`work()` in a worker. It is a module's function or a `partial` of one."""
    return await asyncio.wrap_future(_threads.submit(_call, work))


def _call(work: Callable[[], T]) -> T:
    process = getattr(_thread_state, "process", None)
    if process is None or process.poll() is not None:
        process = _thread_state.process = _start()
    assert process.stdin and process.stdout
    try:
        _send(work, process.stdin)
        result: T | Exception = pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError, MemoryError):
        process.kill()
        process.wait()
        raise Busy(
            "the process that reads large JSON ended, perhaps for lack of memory; "
            "retry, or send tensors in binary"
        ) from None
    if isinstance(result, Exception):
        try:
            raise result
        finally:
            del result  # or its traceback would hold it, and the request's text, in a cycle
    return result


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=child_environment(),
        start_new_session=True,  # Ctrl-C is for the server to handle
    )


def _send(value: object, pipe: IO[bytes]) -> None:
    pickler = pickle.Pickler(pipe, protocol=5)
    pickler.dispatch_table = {np.ndarray: _as_buffer}
    pickler.dump(value)
    pipe.flush()


def _as_buffer(array: Array) -> tuple[Any, ...]:
    """The pipe is read straight into the array. NumPy's own way copies bf16, under the GIL."""
    return np.ndarray, (array.shape, array.dtype, pickle.PickleBuffer(raw(array)))


def _outcome(work: Callable[[], object]) -> object:
    try:
        return work()
    except Exception as error:
        return error


def _serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a server that drains still needs its workers
    gc.disable()  # it would go through the millions of lists of a document again and again
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            _send(_outcome(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            gc.collect(0)
    os._exit(0)  # the server is gone, and flushing to it would fail


if __name__ == "__main__":
    _serve()
