"""Links a plan: places its scratch buffers, and lays its launches out for the driver."""

import threading
from array import array
from collections.abc import Sequence

import numpy as np

from primd.engine.cancellation import checkpoint, current
from primd.engine.cpu.abi import WORD, Binding, Call, ProgramHeader
from primd.engine.cpu.runtime import driver
from primd.engine.cpu.runtime.launch import encoded
from primd.engine.cpu.runtime.placement import Lifetime, place
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.pool import Pool
from primd.engine.layout.buffers import Argument, Buffer, Constant, Scratch
from primd.engine.layout.dtypes import CACHE_LINE, Array, address, aligned_empty, round_up

_KEPT_SCRATCH = 128 << 20  # fresh pages fault, so each calling thread keeps up to this much
_PAGE = 4096


class _Arena(threading.local):
    memory: Array = np.empty(0, np.uint8)
    start = 0


_arena = _Arena()


class Program:
    """A call's scratch holds a word for each check, the plan's buffers, and each thread's part."""

    def __init__(self, plan: Plan, arguments: Sequence[str], pool: Pool) -> None:
        self._plan, self._pool = plan, pool  # kept alive: the table holds addresses inside them
        self._checks = list({check.slot: check for check in plan.checks}.values())
        self._argument_count = len(arguments)
        last_use = {
            buffer: index for index, launch in enumerate(plan.launches) for buffer in launch.buffers
        }
        offsets, shared_bytes = _place_scratch(plan, last_use, [x.slot for x in self._checks])
        # A multiple of a page, so that no thread's prefetcher runs into another's part.
        thread_bytes = round_up(max((x.thread_bytes for x in plan.launches), default=1), _PAGE)
        header = ProgramHeader.of(
            pool=pool.address,
            launch_count=len(plan.launches),
            argument_count=len(arguments),
            fault_count=len(self._checks),
            thread_scratch_at=round_up(shared_bytes, _PAGE),
            thread_scratch_bytes=thread_bytes,
        )
        self.scratch_bytes: int = header.thread_scratch_at + pool.threads * thread_bytes

        slots = {name: Call.nbytes + WORD * index for index, name in enumerate(arguments)}
        bindings = {buffer: _binding(buffer, slots, offsets) for buffer in last_use}
        parts = [encoded(header)]
        for launch in plan.launches:
            checkpoint()
            parts.append(launch.words)
            parts += map(bindings.__getitem__, launch.buffers)
        self._table = array("q", b"".join(parts))
        self._address, _ = self._table.buffer_info()

    def run(self, arrays: Sequence[Array], times: Array | None = None) -> None:
        """The caller has checked `arrays`, one for each argument: kernels trust their pointers."""
        if len(arrays) != self._argument_count:
            raise ValueError(f"the program takes {self._argument_count} arrays, not {len(arrays)}")
        memory, start = _arena.memory, _arena.start
        if len(memory) < self.scratch_bytes:
            memory = aligned_empty((self.scratch_bytes,), np.uint8)
            start = address(memory)
            if self.scratch_bytes <= _KEPT_SCRATCH:
                _arena.memory, _arena.start = memory, start
        if not self._pool.workers.started:  # after a fork
            self._pool.workers.start()
        cancellation = current.cancellation
        header = Call.of(
            program=self._address,
            scratch=start,
            zero=0,
            cancelled=cancellation.address,
            times=0 if times is None else address(times),
        )
        call = array("Q", [*header, *map(id, arrays)])
        if driver.run(call.buffer_info()[0]):
            cancellation.check()
            faults = memory[: WORD * len(self._checks)].view(np.int64).tolist()
            for check, fault in zip(self._checks, faults, strict=True):
                if fault:
                    raise check.explain(fault)


def _binding(buffer: Buffer, slots: dict[str, int], offsets: dict[Scratch, int]) -> bytes:
    if isinstance(buffer, Argument):
        return encoded(Binding.of(slot=slots[buffer.name], offset=0))
    if isinstance(buffer, Constant):
        return encoded(Binding.of(slot=Call.zero, offset=address(buffer.array)))
    assert isinstance(buffer, Scratch), "a precomputed buffer has not been evaluated"
    return encoded(Binding.of(slot=Call.scratch, offset=offsets[buffer]))


def _place_scratch(
    plan: Plan, last_use: dict[Buffer, int], faults: list[Scratch]
) -> tuple[dict[Scratch, int], int]:
    """Each buffer's offset, and the bytes that all take. `last_use` is in order of first use."""
    offsets = {slot: WORD * index for index, slot in enumerate(faults)}
    base = round_up(WORD * len(faults), CACHE_LINE)
    backwards = reversed(list(enumerate(plan.launches)))
    first_use = {buffer: index for index, launch in backwards for buffer in launch.buffers}
    lifetimes = {
        buffer: Lifetime(round_up(buffer.nbytes, CACHE_LINE), first_use[buffer], last)
        for buffer, last in last_use.items()
        if isinstance(buffer, Scratch) and buffer not in offsets
    }
    for buffer, offset in zip(lifetimes, place(list(lifetimes.values())), strict=True):
        offsets[buffer] = base + offset
    return offsets, max((offsets[b] + x.nbytes for b, x in lifetimes.items()), default=base)
