"""A bounded, least-recently-used cache that builds each missing entry once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

from primd.engine import forks
from primd.engine.cancellation import Cancelled, checkpoint

T = TypeVar("T")
_POLL_SECONDS = 0.02


class Cache(Generic[T]):
    """Eviction only drops a reference, so an entry that is in use stays intact until let go.

    `blocks_of` gives the blocks of memory behind an entry, as sizes by key, when it is put in.
    Entries may share a block, which then counts once against `max_bytes`.
    """

    def __init__(
        self,
        capacity: int,
        max_bytes: int = 0,
        blocks_of: Callable[[T], Mapping[Any, int]] = lambda _: {},
    ) -> None:
        self.capacity = capacity
        self.max_bytes = max_bytes
        self.hits = self.misses = self.evictions = self.bytes = 0
        self._blocks_of = blocks_of
        self._blocks: dict[Hashable, Mapping[Any, int]] = {}  # by the key of their entry
        self._holders: dict[object, int] = {}  # how many entries have each block
        self._sizes: dict[object, int] = {}
        self._entries: OrderedDict[Hashable, T] = OrderedDict()
        self._building: dict[Hashable, Future[T]] = {}
        self._lock = threading.Lock()
        forks.register(self)

    def after_fork(self) -> None:
        lock, self._lock = self._lock, threading.Lock()
        if lock.locked():  # the counts may be half updated
            entries, self._entries = self._entries, OrderedDict()
            self._blocks, self._holders, self._sizes, self.bytes = {}, {}, {}, 0
            for key, entry in entries.items():
                self._insert(key, entry)
        self._building = {}

    def __len__(self) -> int:
        return len(self._entries)

    def items(self) -> list[tuple[Hashable, T]]:
        """From the least recently used."""
        with self._lock:
            return list(self._entries.items())

    def blocks(self) -> dict[Any, int]:
        """The memory behind all the entries, as sizes by key."""
        with self._lock:
            return dict(self._sizes)

    def peek(self, key: Hashable) -> T | None:
        """The entry, without counting as a use."""
        return self._entries.get(key)

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self._hit(key)

    def put(self, key: Hashable, entry: T) -> None:
        with self._lock:
            self._insert(key, entry)

    def get_or_build(self, key: Hashable, build: Callable[[], T]) -> tuple[T, bool]:
        """The entry, and whether another call had built it."""
        while True:
            with self._lock:
                if (entry := self._hit(key)) is not None:
                    return entry, True
                pending = self._building.get(key)
                if pending is None:
                    self.misses += 1
                    future = self._building[key] = Future()
                    break
            while not wait([pending], _POLL_SECONDS).done:
                checkpoint(_POLL_SECONDS)
            if not isinstance(pending.exception(), Cancelled):  # or else this call takes over
                with self._lock:
                    self.hits += 1
                return pending.result(), True
        try:
            entry = build()
        except BaseException as error:
            with self._lock:
                self._building.pop(key, None)
                self.misses -= isinstance(error, Cancelled)
            future.set_exception(error)
            del future  # or a cycle through the traceback would hold all that was built
            raise
        with self._lock:
            self._building.pop(key, None)
            self._insert(key, entry)
        future.set_result(entry)
        return entry, False

    def discard(self, key: Hashable) -> bool:
        with self._lock:
            return self._remove(key)

    def discard_if(self, unwanted: Callable[[T], bool]) -> None:
        with self._lock:
            for key in [key for key, entry in self._entries.items() if unwanted(entry)]:
                self._remove(key)

    def clear(self) -> None:
        self.discard_if(lambda _: True)

    def _hit(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        if entry is not None:
            self._entries.move_to_end(key)
            self.hits += 1
        return entry

    def _insert(self, key: Hashable, entry: T) -> None:
        """Replaces any entry of that key. Only blocks that differ are counted, as few do."""
        self._entries[key] = entry
        self._entries.move_to_end(key)
        old, blocks = self._blocks.get(key, {}), self._blocks_of(entry)
        self._blocks[key] = blocks
        self._release(old.keys() - blocks.keys())
        for block in blocks.keys() - old.keys():
            if block not in self._holders:
                self._holders[block], self._sizes[block] = 0, blocks[block]
                self.bytes += blocks[block]
            self._holders[block] += 1
        while len(self._entries) > self.capacity or self.bytes > self.max_bytes:
            self._remove(next(iter(self._entries)))
            self.evictions += 1

    def _remove(self, key: Hashable) -> bool:
        if self._entries.pop(key, None) is None:
            return False
        self._release(self._blocks.pop(key))
        return True

    def _release(self, blocks: Iterable[object]) -> None:
        for block in blocks:
            self._holders[block] -= 1
            if not self._holders[block]:
                del self._holders[block]
                self.bytes -= self._sizes.pop(block)
