"""Connection pools that no two processes share, or one would read the other's reply.

A lock that another thread holds during a fork stays locked in the child. So there is no lock here,
and a call imports no module, since importing takes one.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from primd._errors import closed

Pool = TypeVar("Pool")
_CONNECTED = (".connect_tcp.complete", ".connect_unix_socket.complete")
_sockets: dict[int, os.stat_result] = {}  # by descriptor; some have been closed since


class _Owner(NamedTuple):
    process: int
    loop: asyncio.AbstractEventLoop | None  # an async connection works only on its own


class Pools(Generic[Pool]):
    """Opens a pool for each process and event loop."""

    def __init__(self, open_pool: Callable[[], Pool], *, per_loop: bool) -> None:
        self._open_pool, self._per_loop = open_pool, per_loop
        self._pools: dict[_Owner, Pool] = {}
        self._closed = False

    def current(self) -> Pool:
        if self._closed:
            raise closed()
        owner = self._caller()
        if (pool := self._pools.get(owner)) is None:
            self._forget_closed_loops()
            pool = self._pools.setdefault(owner, self._open_pool())
        return pool

    def close(self) -> Pool | None:
        """Refuses further use, and returns the one pool that the caller may close."""
        self._closed = True
        self._forget_closed_loops()
        return self._pools.pop(self._caller(), None)

    def _caller(self) -> _Owner:
        if self._per_loop:
            with suppress(RuntimeError):  # Trio has no such loop
                return _Owner(os.getpid(), asyncio.get_running_loop())
        return _Owner(os.getpid(), None)

    def _forget_closed_loops(self) -> None:
        for owner in self._pools.copy():
            if owner.loop and owner.loop.is_closed():
                self._pools.pop(owner, None)


def remember_socket(connected: socket.socket) -> None:
    with suppress(OSError):  # the peer has closed it already
        _sockets[connected.fileno()] = os.fstat(connected.fileno())


def record_socket(event: str, details: dict[str, Any]) -> None:
    """httpcore's `trace` extension. It sees each connection as it opens."""
    if event.endswith(_CONNECTED):
        remember_socket(details["return_value"].get_extra_info("socket"))


async def record_async_socket(event: str, details: dict[str, Any]) -> None:
    record_socket(event, details)


def _release_parents_sockets() -> None:
    """While a child holds a copy of a socket, the server cannot see the parent hang up."""
    while _sockets:
        descriptor, recorded = _sockets.popitem()
        with suppress(OSError):
            # Without an inode, nothing shows that the descriptor is still our socket.
            if recorded.st_ino and os.path.samestat(recorded, os.fstat(descriptor)):
                # Not closed: the inherited socket object will close this number itself.
                with open(os.devnull, "rb") as null:
                    os.dup2(null.fileno(), descriptor, inheritable=False)


if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_release_parents_sockets)
