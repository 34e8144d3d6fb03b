"""Links a plan: places its scratch buffers, and lays its launches out for the driver."""

import threading
from array import array
from collections.abc import Sequence

import numpy as np

from primd.engine.cancellation import checkpoint, current
from primd.engine.cpu.runtime import driver
from primd.engine.cpu.runtime.plan import FAULT_BIAS, Plan
from primd.engine.cpu.runtime.pool import Pool
from primd.engine.layout.buffers import Argument, Buffer, Constant, Scratch
from primd.engine.layout.dtypes import CACHE_LINE, Array, address, aligned_empty, round_up

_KEPT_SCRATCH = 128 << 20  # fresh pages fault, so each calling thread keeps up to this much


class _Arena(threading.local):
    memory: Array = np.empty(0, np.uint8)
    start = 0


_arena = _Arena()


class Program:
    def __init__(self, plan: Plan, arguments: Sequence[str], pool: Pool) -> None:
        self._plan = plan  # the table has only the addresses of its code and constants
        self._pool = pool.address
        self._offsets, shared = _place_scratch(plan)
        self._faults = {self._offsets[check.slot]: check for check in plan.checks}
        self._areas = round_up(shared, 4096)
        # Whole pages, so that no thread's prefetcher runs into another's area.
        self._area_bytes = round_up(max((x.thread_bytes for x in plan.launches), default=1), 4096)
        self.scratch_bytes = self._areas + pool.threads * self._area_bytes
        slots = {name: driver.ARGUMENT_SLOTS + index for index, name in enumerate(arguments)}
        self._table = array("Q", [len(plan.launches), *[0] * len(plan.launches)])
        for index, launch in enumerate(plan.launches):
            checkpoint()
            self._table[1 + index] = 8 * len(self._table)
            words = list(launch.head)
            for buffer, offset in zip(launch.buffers, launch.offsets, strict=True):
                slot, base = self._locate(buffer, slots)
                words += [slot, base + offset]
            # A stride that is never taken may pass 64 bits. Addresses wrap, so wrapping is exact.
            self._table.extend([word % 2**64 for word in (*words, *launch.tail)])
        self._address, _ = self._table.buffer_info()

    def _locate(self, buffer: Buffer, slots: dict[str, int]) -> tuple[int, int]:
        if isinstance(buffer, Argument):
            return slots[buffer.name], 0
        if isinstance(buffer, Constant):
            return driver.ABSOLUTE_SLOT, address(buffer.array)
        return driver.SCRATCH_SLOT, self._offsets[buffer]

    def run(self, arrays: Sequence[Array], times: Array | None = None) -> None:
        """The caller has checked `arrays`, one for each argument: kernels trust their pointers."""
        memory, start = _arena.memory, _arena.start
        if memory.size < self.scratch_bytes:
            memory = aligned_empty((self.scratch_bytes,), np.uint8)
            start = address(memory)
            if self.scratch_bytes <= _KEPT_SCRATCH:
                _arena.memory, _arena.start = memory, start
        for at in self._faults:
            memory[at : at + 8] = 0
        cancellation = current.cancellation
        slots = array("q", (start, 0, cancellation.address, *map(id, arrays)))
        clock = 0 if times is None else address(times)
        areas = start + self._areas
        driver.run(self._pool, self._address, *slots.buffer_info(), areas, self._area_bytes, clock)
        cancellation.check()
        for at, check in self._faults.items():
            if fault := int(memory[at : at + 8].view(np.int64)[0]):
                raise check.explain(fault - FAULT_BIAS)


def _place_scratch(plan: Plan) -> tuple[dict[Scratch, int], int]:
    """Offsets such that buffers whose lives meet do not, largest first; and the total size."""
    lives: dict[Scratch, tuple[int, int]] = {}
    for index, launch in enumerate(plan.launches):
        for buffer in launch.buffers:
            if isinstance(buffer, Scratch):
                lives[buffer] = (lives.get(buffer, (index,))[0], index)
    lives |= {check.slot: (0, len(plan.launches)) for check in plan.checks}
    placed: list[tuple[int, int, int, int]] = []  # start, end, first use, last use
    offsets = {}
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: -item[0].nbytes):
        checkpoint()
        size, start = round_up(buffer.nbytes, CACHE_LINE), 0
        for low, high, _, _ in sorted(p for p in placed if p[2] <= last and first <= p[3]):
            if start + size <= low:
                break
            start = max(start, high)
        placed.append((start, start + size, first, last))
        offsets[buffer] = start
    return offsets, max((end for _, end, _, _ in placed), default=0)
