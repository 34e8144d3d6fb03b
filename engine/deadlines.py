"""Stops work that takes too long, for callers that have no event loop to time it."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from primd.engine import forks
from primd.engine.cancellation import Cancellation

T = TypeVar("T")


class Deadlines:
    """All work gets the same time, so new work never ends before the watching thread next wakes."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._stopped = seconds, False
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self._due: dict[Cancellation, float] = {}
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def run(self, work: Callable[[], T], cancellation: Cancellation) -> T:
        """Does `work` on this thread. Raises `Cancelled` when its time is up, or after `stop`."""
        self._due[cancellation] = time.monotonic() + self._seconds
        try:
            with self._lock:
                if self._stopped:
                    cancellation.cancel()
                elif self._thread is None:
                    thread = threading.Thread(None, self._watch, "primd-deadlines", daemon=True)
                    thread.start()
                    self._thread = thread
            cancellation.check()
            return cancellation.run(work)
        finally:
            self._due.pop(cancellation, None)

    def stop(self) -> None:
        """Cancels all work, running or to come."""
        self._stopped = True
        self._wake.set()
        for cancellation in self._due.copy():
            cancellation.cancel()

    def close(self) -> None:
        with self._lock:
            self.stop()
        if self._thread:
            self._thread.join()

    def _watch(self) -> None:
        while not self._stopped:
            now, pause = time.monotonic(), min(self._seconds, 3600)
            for cancellation, due in self._due.copy().items():
                if due <= now:
                    cancellation.cancel()
                else:
                    pause = min(pause, due - now)
            self._wake.wait(max(pause, 0.001))
