"""Links a plan: places its scratch buffers, and lays its launches out for the driver."""

import struct
import threading
from array import array
from collections.abc import Sequence

import numpy as np

from primd.engine.cancellation import checkpoint, current
from primd.engine.cpu.abi import WORD, Binding, Call, ProgramHeader
from primd.engine.cpu.runtime import driver
from primd.engine.cpu.runtime.launch import encoded, loop_length
from primd.engine.cpu.runtime.placement import Lifetime, place
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.pool import Pool
from primd.engine.layout.buffers import Argument, Buffer, Constant, Scratch
from primd.engine.layout.dtypes import CACHE_LINE, Array, address, aligned_empty, round_up

_KEPT_SCRATCH = 128 << 20  # fresh pages fault, so each calling thread keeps up to this much
_PAGE = 4096
_LAUNCHES_PER_CHECKPOINT = 256
_BINDING = struct.Struct(f"={len(Binding.fields)}Q")


class _Arena(threading.local):
    memory: Array = np.empty(0, np.uint8)
    start = 0


_arena = _Arena()


class Program:
    """A call's scratch holds a word for each check, the plan's buffers, and each thread's part."""

    def __init__(self, plan: Plan, arguments: Sequence[str], pool: Pool) -> None:
        # The table holds addresses inside these. The plan's other objects are let go, as each full
        # garbage collection would visit them.
        buffers = plan.buffers()
        self._pool, self.kernels = pool, [launch.kernel for launch in plan.launches]
        self.constants = [x for x in buffers if isinstance(x, Constant)]
        self._checks = list({check.slot: check for check in plan.checks}.values())
        self._argument_count = len(arguments)
        offsets, shared_bytes = _place_scratch(plan, buffers, [x.slot for x in self._checks])
        # A multiple of a page, so that no thread's prefetcher runs into another's part.
        thread_bytes = round_up(max((x.thread_bytes for x in plan.launches), default=1), _PAGE)
        header = ProgramHeader.of(
            pool=pool.address,
            nanoseconds=min(int(sum([launch.nanoseconds for launch in plan.launches])), 1 << 62),
            launch_count=len(plan.launches),
            argument_count=len(arguments),
            fault_count=len(self._checks),
            thread_scratch_at=round_up(shared_bytes, _PAGE),
            thread_scratch_bytes=thread_bytes,
        )
        self.scratch_bytes: int = header.thread_scratch_at + pool.threads * thread_bytes

        slots = {name: Call.nbytes + WORD * index for index, name in enumerate(arguments)}
        bindings = _bindings(buffers, slots, offsets).__getitem__
        parts = [encoded(header)]
        for index, launch in enumerate(plan.launches):
            if not index % _LAUNCHES_PER_CHECKPOINT:
                checkpoint()
            parts.append(launch.words)
            parts += map(bindings, launch.buffers)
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
            turn=0,
            next_stream=0,
        )
        call = array("Q", [*header, *map(id, arrays)])
        if driver.run(call.buffer_info()[0]):
            cancellation.check()
            faults = memory[: WORD * len(self._checks)].view(np.int64).tolist()
            for check, fault in zip(self._checks, faults, strict=True):
                if fault:
                    raise check.explain(fault)


def _bindings(
    buffers: list[Buffer], slots: dict[str, int], offsets: dict[Buffer, int]
) -> dict[Buffer, bytes]:
    bindings = {x: _BINDING.pack(Call.scratch, offset) for x, offset in offsets.items()}
    for x in buffers:
        if isinstance(x, Constant):
            bindings[x] = _BINDING.pack(Call.zero, address(x.array))
        elif isinstance(x, Argument):
            bindings[x] = _BINDING.pack(slots[x.name], 0)
    assert bindings.keys() >= set(buffers), "a precomputed buffer has not been evaluated"
    return bindings


def _place_scratch(
    plan: Plan, buffers: list[Buffer], faults: list[Scratch]
) -> tuple[dict[Buffer, int], int]:
    """Each scratch buffer's offset, and the bytes that all take. `buffers` are by first use."""
    offsets: dict[Buffer, int] = {slot: WORD * index for index, slot in enumerate(faults)}
    base = round_up(WORD * len(faults), CACHE_LINE)
    numbered, loop_end = [], 0  # the launches of a loop count as one, as each runs after each
    for index, launch in enumerate(plan.launches):
        loop_end = max(loop_end, index + loop_length(launch))
        numbered.append((loop_end - 1, launch))
    last_use = {x: index for index, launch in numbered for x in launch.buffers}
    first_use = {x: index for index, launch in reversed(numbered) for x in launch.buffers}
    scratch = [x for x in buffers if isinstance(x, Scratch) and x not in offsets]
    lifetimes = [
        Lifetime(round_up(x.nbytes, CACHE_LINE), first_use[x], last_use[x]) for x in scratch
    ]
    starts = [base + offset for offset in place(lifetimes)]
    offsets.update(zip(scratch, starts, strict=True))
    return offsets, max(
        [at + x.nbytes for at, x in zip(starts, lifetimes, strict=True)], default=base
    )
