"""Locks that survive `os.fork`.

A child has only the thread that forked, so a lock that another thread held would stay held, over
work that is half done. A fork therefore waits for these locks, and both processes then let go.

It takes the lock that was registered last first. Register a lock as its module is imported, and
that is also the order in which they nest.
"""

import os
import threading
from typing import Any

from llvmlite.binding import ffi


def hold_across_forks(lock: Any) -> None:
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def fork_safe_lock() -> threading.Lock:
    """For a module's own lock: it is never freed."""
    lock = threading.Lock()
    hold_across_forks(lock)
    return lock


# Innermost of all, since the garbage collector may call LLVM under any other lock.
hold_across_forks(ffi.lib._lock._lock)
