"""Stops work that another thread is doing.

Python code calls `checkpoint` between its steps. The driver, and kernels whose tiles can be long,
poll the word at `Cancellation.address`.
"""

import ctypes
import math
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Cancelled(Exception):
    """The work was stopped. This says nothing of the problem that it was working on."""


class OverAllowance(Cancelled):
    """The work is larger than its thread takes, and should start again on another."""


class Cancellation:
    def __init__(self, allowance: float = math.inf) -> None:
        """`allowance` bounds the seconds that the work's checkpoints may announce."""
        self._flag, self._allowance = ctypes.c_int64(), allowance
        self.address = ctypes.addressof(self._flag)

    @property
    def is_cancelled(self) -> bool:
        return bool(self._flag.value)

    def cancel(self) -> None:
        self._flag.value = 1

    def check(self, seconds: float = 0.0) -> None:
        if self._flag.value:
            raise Cancelled
        self._allowance -= seconds
        if self._allowance < 0:
            raise OverAllowance

    def run(self, work: Callable[[], T]) -> T:
        """Does `work` on this thread, until it is cancelled."""
        outer, current.cancellation = current.cancellation, self
        try:
            return work()
        finally:
            current.cancellation = outer


class _Current(threading.local):
    cancellation = Cancellation()  # which nobody cancels


current = _Current()


def checkpoint(seconds: float = 0.0) -> None:
    """Raises `Cancelled` if this thread should stop. `seconds` estimates the step to come."""
    current.cancellation.check(seconds)
