"""The Numba driver: runs a program of launches, sharing each one's tiles among threads.

It is compiled once, for every primitive: it sees only addresses and integers. Each thread starts
on its own run of tiles and then takes what others have left, so a late or slow thread delays
nobody, and which thread computes a tile never changes its bits.
"""

import time

from numba import njit

from primd.engine.cpu.jit.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_swap,
    call,
    float_control,
    load,
    relax,
    set_float_control,
    stack_pair,
    store,
)
from primd.engine.cpu.jit.kernel import FLAG_AT, OPERANDS_AT
from primd.engine.layout.dtypes import ARRAY_DATA

# Byte offsets in a launch: these, a (slot, offset) for each operand, the loops, then the params.
KERNEL, TILES, GRAIN, NANOSECONDS, LOOPS, OPERANDS, FRAME_BYTES, PLACES = range(0, 64, 8)
# In a loop: these, then for each operand the bytes from one tile to the next.
EXTENT, STEP, COUNT, WINDOW, ADVANCES = range(0, 40, 8)
# In a pool. What one thread writes and others poll has its own pair of cache lines.
THREADS, FLUSH, CLOCK, YIELD, LOCK, UNLOCK, WAIT, BROADCAST = range(0, 64, 8)
OWNED, EPOCH, LAST_USED = range(128, 152, 8)
OPEN, JOB, JOB_FIRST, JOB_SLOTS, JOB_AREAS, JOB_AREA_BYTES = range(256, 304, 8)
ACTIVE, SLEEPING, MUTEX, CONDITION, CURSORS = range(384, 1024, 128)
CURSOR_BYTES = 128
# An operand's offset counts from the address in its slot. One slot points to the cancellation flag.
SCRATCH_SLOT, ABSOLUTE_SLOT, FLAG_SLOT, ARGUMENT_SLOTS = range(4)

_MONOTONIC = time.CLOCK_MONOTONIC
_SPIN_NS = 200_000  # how long an idle worker polls before it sleeps
_WORTH_WAKING_NS = 60_000  # a shorter launch would be over before a sleeper could help
_compiled = njit(nogil=True, error_model="numpy")


@_compiled
def _now(pool: int) -> int:
    timespec = stack_pair()
    call(load(pool + CLOCK), _MONOTONIC, timespec)
    return load(timespec) * 1_000_000_000 + load(timespec + 8)


@_compiled
def _is_cancelled(slots: int) -> bool:
    return atomic_load(load(slots + 8 * FLAG_SLOT)) != 0


@_compiled
def _run_tiles(launch: int, slots: int, frame: int, first: int, stop: int) -> None:
    operands = load(launch + OPERANDS)
    pointers = frame + 8 * OPERANDS_AT
    store(frame + 8 * FLAG_AT, load(slots + 8 * FLAG_SLOT))
    for tile in range(first, stop):
        if _is_cancelled(slots):
            return
        for i in range(operands):
            place = launch + PLACES + 16 * i
            store(pointers + 8 * i, load(slots + 8 * load(place)) + load(place + 8))
        loop, rest = launch + PLACES + 16 * operands, tile
        for _ in range(load(launch + LOOPS)):  # innermost first
            count, step, index = load(loop + COUNT), load(loop + STEP), 0
            if count > 1:
                rest, index = divmod(rest, count)
                for i in range(operands):
                    advance = index * load(loop + ADVANCES + 8 * i)
                    store(pointers + 8 * i, load(pointers + 8 * i) + advance)
            window = frame + load(loop + WINDOW)
            store(window, index * step)
            store(window + 8, step if index < count - 1 else load(loop + EXTENT) - index * step)
            loop += ADVANCES + 8 * operands
        call(load(launch + KERNEL), frame, loop, frame + load(launch + FRAME_BYTES))


@_compiled
def _share_start(pool: int, owner: int) -> int:
    """The first tile of a thread's own run."""
    first = load(pool + JOB_FIRST)
    return first + (load(load(pool + JOB) + TILES) - first) * owner // load(pool + THREADS)


@_compiled
def _take_tiles(pool: int, me: int) -> None:
    launch, threads = load(pool + JOB), load(pool + THREADS)
    frame = load(pool + JOB_AREAS) + me * load(pool + JOB_AREA_BYTES)
    grain, slots = load(launch + GRAIN), load(pool + JOB_SLOTS)
    for turn in range(threads):
        owner = (me + turn) % threads
        cursor = pool + CURSORS + owner * CURSOR_BYTES
        stop = _share_start(pool, owner + 1)
        while atomic_load(cursor) < stop and not _is_cancelled(slots):
            first = atomic_add(cursor, grain)
            _run_tiles(launch, slots, frame, first, min(first + grain, stop))


@_compiled
def _share(pool: int, launch: int, first: int, slots: int, areas: int, area_bytes: int) -> None:
    store(pool + JOB, launch)
    store(pool + JOB_FIRST, first)
    store(pool + JOB_SLOTS, slots)
    store(pool + JOB_AREAS, areas)
    store(pool + JOB_AREA_BYTES, area_bytes)
    for owner in range(load(pool + THREADS)):
        store(pool + CURSORS + owner * CURSOR_BYTES, _share_start(pool, owner))
    atomic_swap(pool + OPEN, atomic_add(pool + EPOCH, 1) + 1)
    if atomic_load(pool + SLEEPING) and (
        load(launch + NANOSECONDS) > _WORTH_WAKING_NS
        or _now(pool) - load(pool + LAST_USED) < _SPIN_NS // 4
    ):
        call(load(pool + LOCK), pool + MUTEX)
        call(load(pool + UNLOCK), pool + MUTEX)
        call(load(pool + BROADCAST), pool + CONDITION)
    _take_tiles(pool, 0)
    atomic_swap(pool + OPEN, 0)  # from here, no worker can join
    spins = 0
    while atomic_load(pool + ACTIVE):
        spins += 1
        relax()
        if spins % 256 == 0:
            call(load(pool + YIELD))
    store(pool + LAST_USED, _now(pool))


@_compiled
def _run_launch(pool: int, launch: int, slots: int, areas: int, area_bytes: int) -> None:
    """While another caller has the workers, this one goes on alone and keeps asking for them."""
    tiles, grain, done = load(launch + TILES), load(launch + GRAIN), 0
    if grain == 0:
        _run_tiles(launch, slots, areas, 0, tiles)
        return
    while done < tiles and not _is_cancelled(slots):
        if atomic_load(pool + OWNED) == 0 and atomic_swap(pool + OWNED, 1) == 0:
            _share(pool, launch, done, slots, areas, area_bytes)
            atomic_swap(pool + OWNED, 0)
            return
        _run_tiles(launch, slots, areas, done, min(done + grain, tiles))
        done += grain


@_compiled
def run(
    pool: int, program: int, slots: int, slot_count: int, areas: int, area_bytes: int, times: int
) -> None:
    """Runs each launch of `program`. `times`, unless 0, gets the clock before and after each.

    Any thread may call this.
    """
    for slot in range(slots + 8 * ARGUMENT_SLOTS, slots + 8 * slot_count, 8):
        store(slot, load(load(slot) + ARRAY_DATA))  # from an array's id; far quicker than in Python
    control = float_control()
    set_float_control(control | load(pool + FLUSH))
    if times:
        store(times, _now(pool))
    for index in range(load(program)):
        launch = program + load(program + 8 + 8 * index)
        _run_launch(pool, launch, slots, areas, area_bytes)
        if times:
            store(times + 8 + 8 * index, _now(pool))
    set_float_control(control)


@_compiled
def serve(pool: int, me: int) -> None:
    """A worker's whole life."""
    set_float_control(float_control() | load(pool + FLUSH))
    seen, spins, idle_since = 0, 0, 0
    while load(pool + THREADS):
        epoch = atomic_load(pool + OPEN)
        if epoch != 0 and epoch != seen:
            seen = epoch
            atomic_add(pool + ACTIVE, 1)
            if atomic_load(pool + OPEN) == epoch:  # still open, and now it must wait for us
                _take_tiles(pool, me)
            atomic_add(pool + ACTIVE, -1)
            spins, idle_since = 0, _now(pool)
            continue
        relax()
        spins += 1
        if spins % 256:
            continue
        if _now(pool) - idle_since < _SPIN_NS:
            call(load(pool + YIELD))
            continue
        call(load(pool + LOCK), pool + MUTEX)
        atomic_add(pool + SLEEPING, 1)
        epoch = atomic_load(pool + OPEN)
        if epoch == 0 or epoch == seen:
            call(load(pool + WAIT), pool + CONDITION, pool + MUTEX)
        atomic_add(pool + SLEEPING, -1)
        call(load(pool + UNLOCK), pool + MUTEX)
        idle_since = _now(pool)
