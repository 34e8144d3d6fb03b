"""A forked child has only the thread that forked, so what the others held is never released."""

import functools
import os
import sys
import threading
import weakref
from typing import Protocol


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Replaces its locks, and forgets the work of other threads."""


_registered: weakref.WeakSet[Forkable] = weakref.WeakSet()


def register(holder: Forkable) -> None:
    """Has `holder.after_fork()` called in each child, for as long as `holder` lives."""
    _registered.add(holder)


def _reset_child() -> None:
    if sys.version_info < (3, 12):
        _unlock_cached_properties()
    for holder in list(_registered):
        holder.after_fork()


def _unlock_cached_properties() -> None:
    """Python 3.11 computes a cached property under one lock for all the instances of its class.

    The engine avoids that with `layout.cached`, but the client and the service use `functools`.
    """
    modules = [module for name, module in sys.modules.items() if name.startswith("primd.")]
    classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    for attribute in (x for each in classes for x in vars(each).values()):
        if isinstance(attribute, functools.cached_property):
            vars(attribute)["lock"] = threading.RLock()


os.register_at_fork(after_in_child=_reset_child)
