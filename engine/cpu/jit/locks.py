"""Locks that survive `os.fork`.

A child has only the thread that forked, so a lock that another thread held would stay held, over
work that is half done. A fork therefore waits for these locks, and both processes then let go.

A fork takes them in the reverse of the order in which they were registered. Register each as its
module is imported: a module's lock is then taken before the locks of the modules that it calls.
"""

import os
import threading
from typing import Any

from llvmlite.binding import ffi

from primd.schemas.base import PYDANTIC_LOCK


def hold_across_forks(lock: Any) -> None:
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def fork_safe_lock() -> threading.Lock:
    """Only for a module-level lock, since the fork handlers keep it for ever."""
    lock = threading.Lock()
    hold_across_forks(lock)
    return lock


# Innermost of all, since the garbage collector may call LLVM under any other lock.
hold_across_forks(ffi.lib._lock._lock)
hold_across_forks(PYDANTIC_LOCK)
