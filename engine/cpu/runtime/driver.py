"""The Numba driver: runs a program of launches, sharing each one's tiles among threads.

It is compiled once, for every primitive: it sees only addresses and integers, laid out as `abi`
declares. Each thread starts on its own run of tiles and then takes what others have left, so a late
or slow thread delays nobody, and which thread computes a tile never changes its bits.

Calls that run side by side each take a core: for each caller beyond the first, one worker rests.
"""

import time

from numba import njit

from primd.engine.cpu import abi
from primd.engine.cpu.abi import LINE_PAIR, WORD
from primd.engine.cpu.jit.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_swap,
    float_control,
    invoke,
    load,
    relax,
    set_float_control,
    stack_timespec,
    store,
)
from primd.engine.layout.dtypes import ARRAY_DATA

CALL = abi.Call.offsets()
PROGRAM = abi.ProgramHeader.offsets()
LAUNCH = abi.LaunchHeader.offsets()
LOOP = abi.LoopHeader.offsets()
BINDING = abi.Binding.offsets()
POOL = abi.PoolState.offsets()
FRAME = abi.Frame.offsets()
RANGE = abi.TileRange.offsets()
TIMESPEC = abi.Timespec.offsets()

_MONOTONIC = time.CLOCK_MONOTONIC
_SPIN_NS = 200_000  # how long an idle worker polls before it sleeps
_WORTH_WAKING_NS = 60_000  # a shorter launch would be over before a sleeper could help
_SPINS_PER_YIELD = 256
_compiled = njit(nogil=True, error_model="numpy")


@_compiled
def _now(pool: int) -> int:
    timespec = stack_timespec()
    invoke(load(pool + POOL.clock_gettime), _MONOTONIC, timespec)
    return load(timespec + TIMESPEC.seconds) * 1_000_000_000 + load(timespec + TIMESPEC.nanoseconds)


@_compiled
def _is_cancelled(call: int) -> bool:
    return atomic_load(load(call + CALL.cancelled)) != 0


@_compiled
def _frame_of(call: int, thread: int) -> int:
    """A thread's scratch starts with the frame; the kernel has the rest."""
    program = load(call + CALL.program)
    first = load(call + CALL.scratch) + load(program + PROGRAM.thread_scratch_at)
    return first + thread * load(program + PROGRAM.thread_scratch_bytes)


@_compiled
def _launch_after(launch: int) -> int:
    bindings = launch + load(launch + LAUNCH.bindings_at)
    return bindings + BINDING.nbytes * load(launch + LAUNCH.operand_count)


@_compiled
def _streamed_binding(launch: int) -> int:
    bindings = launch + load(launch + LAUNCH.bindings_at)
    return bindings + BINDING.nbytes * load(launch + LAUNCH.streamed)


@_compiled
def _next_stream(launch: int, count: int) -> int:
    """Of the `count` launches after this one, the first that streams, if it streams a constant."""
    for _ in range(count):
        launch = _launch_after(launch)
        if load(launch + LAUNCH.streamed) >= 0:
            return launch if load(_streamed_binding(launch) + BINDING.slot) == CALL.zero else 0
    return 0


@_compiled
def _streamed_at(call: int, launch: int, tile: int) -> int:
    """The address of a tile's start in the operand that the launch streams."""
    operands, index = load(launch + LAUNCH.operand_count), load(launch + LAUNCH.streamed)
    offsets, binding = launch + LAUNCH.nbytes, _streamed_binding(launch)
    address = load(call + load(binding + BINDING.slot)) + load(binding + BINDING.offset)
    address += load(offsets + WORD * index)
    loop = offsets + WORD * operands
    for _ in range(load(launch + LAUNCH.loop_count)):
        tile, position = divmod(tile, load(loop + LOOP.tiles))
        address += position * load(loop + LOOP.nbytes + WORD * index)
        loop += LOOP.nbytes + WORD * operands
    return address


@_compiled
def _upcoming(call: int, launch: int, thread: int, tile: int, share_stop: int) -> int:
    """Where the thread will read weights after `tile`, unless it steals or is stolen from."""
    if tile + 1 < share_stop:
        tile += 1
    else:
        launch = load(call + CALL.next_stream)
        if not launch:
            return 0
        threads = load(load(load(call + CALL.program) + PROGRAM.pool) + POOL.threads)
        tile = load(launch + LAUNCH.tiles) * thread // threads
    address: int = _streamed_at(call, launch, tile)
    return address


@_compiled
def _run_tiles(call: int, launch: int, thread: int, first: int, stop: int, share_stop: int) -> None:
    """These tiles are from a share that ends at `share_stop`."""
    frame = _frame_of(call, thread)
    operands = load(launch + LAUNCH.operand_count)
    offsets, bindings = launch + LAUNCH.nbytes, launch + load(launch + LAUNCH.bindings_at)
    pointers, scratch = frame + FRAME.nbytes, frame + load(launch + LAUNCH.frame_bytes)
    store(frame + FRAME.cancelled, load(call + CALL.cancelled))
    advances_at = load(launch + LAUNCH.advances_at)
    for tile in range(first, stop):
        if _is_cancelled(call):
            return
        for i in range(operands):
            binding = bindings + BINDING.nbytes * i
            buffer = load(call + load(binding + BINDING.slot)) + load(binding + BINDING.offset)
            if advances_at:
                buffer += load(call + CALL.turn) * load(launch + advances_at + WORD * i)
            store(pointers + WORD * i, buffer + load(offsets + WORD * i))
        loop, rest = offsets + WORD * operands, tile
        for _ in range(load(launch + LAUNCH.loop_count)):
            tiles, step, index = load(loop + LOOP.tiles), load(loop + LOOP.step), 0
            advances = loop + LOOP.nbytes
            if tiles > 1:
                rest, index = divmod(rest, tiles)
                for i in range(operands):
                    advance = index * load(advances + WORD * i)
                    store(pointers + WORD * i, load(pointers + WORD * i) + advance)
            start, tile_range = index * step, frame + load(loop + LOOP.range_at)
            length = step if index < tiles - 1 else load(loop + LOOP.extent) - start
            store(tile_range + RANGE.start, start)
            store(tile_range + RANGE.length, length)
            loop = advances + WORD * operands
        if load(launch + LAUNCH.streamed) >= 0:
            store(frame + FRAME.upcoming, _upcoming(call, launch, thread, tile, share_stop))
        params = loop
        invoke(load(launch + LAUNCH.kernel), frame, params, scratch)


@_compiled
def _cursor(pool: int, thread: int) -> int:
    return pool + POOL.nbytes + thread * LINE_PAIR


@_compiled
def _workers_wanted(pool: int) -> int:
    return load(pool + POOL.threads) - max(atomic_load(pool + POOL.callers), 1)


@_compiled
def _some_wanted_sleep(pool: int) -> bool:
    awake = load(pool + POOL.threads) - 1 - atomic_load(pool + POOL.sleeping)
    return bool(awake < _workers_wanted(pool))


@_compiled
def _wake(pool: int) -> None:
    # Taking the mutex waits out a worker that has decided to sleep but does not yet.
    invoke(load(pool + POOL.pthread_mutex_lock), pool + POOL.mutex)
    invoke(load(pool + POOL.pthread_mutex_unlock), pool + POOL.mutex)
    invoke(load(pool + POOL.pthread_cond_broadcast), pool + POOL.condition)


@_compiled
def _first_own_tile(pool: int, thread: int) -> int:
    first = load(pool + POOL.job_first_tile)
    shared = load(load(pool + POOL.job_launch) + LAUNCH.tiles) - first
    return first + shared * thread // load(pool + POOL.threads)


@_compiled
def _take_tiles(pool: int, me: int) -> None:
    """Runs this thread's share of the job's tiles, and then what is left of the other shares.

    Thread 0 is the caller. It stays until no tile is left, so a worker may leave at any time.
    """
    call, launch = load(pool + POOL.job_call), load(pool + POOL.job_launch)
    threads, claim = load(pool + POOL.threads), load(launch + LAUNCH.tiles_per_claim)
    for turn in range(threads):
        owner = (me + turn) % threads
        cursor, stop = _cursor(pool, owner), _first_own_tile(pool, owner + 1)
        while atomic_load(cursor) < stop and not _is_cancelled(call):
            if me != 0 and (atomic_load(pool + POOL.stopping) or me > _workers_wanted(pool)):
                return
            first = atomic_add(cursor, claim)
            _run_tiles(call, launch, me, first, min(first + claim, stop), stop)


@_compiled
def _share(pool: int, call: int, launch: int, first_tile: int) -> None:
    """Opens a job for the workers, takes part in it, and waits for those that joined."""
    store(pool + POOL.job_call, call)
    store(pool + POOL.job_launch, launch)
    store(pool + POOL.job_first_tile, first_tile)
    for thread in range(load(pool + POOL.threads)):
        store(_cursor(pool, thread), _first_own_tile(pool, thread))
    atomic_swap(pool + POOL.open_job, atomic_add(pool + POOL.last_job, 1) + 1)
    if _some_wanted_sleep(pool) and (
        load(launch + LAUNCH.nanoseconds) > _WORTH_WAKING_NS
        or _now(pool) - load(pool + POOL.last_used) < _SPIN_NS // 4
    ):
        _wake(pool)
    _take_tiles(pool, 0)
    atomic_swap(pool + POOL.open_job, 0)  # from here, no worker can join
    spins = 0
    while atomic_load(pool + POOL.active):
        spins += 1
        relax()
        if spins % _SPINS_PER_YIELD == 0:
            invoke(load(pool + POOL.sched_yield))
    store(pool + POOL.last_used, _now(pool))


@_compiled
def _run_launch(pool: int, call: int, launch: int) -> None:
    """While another caller has the workers, this one goes on alone and keeps asking for them."""
    tiles, claim = load(launch + LAUNCH.tiles), load(launch + LAUNCH.tiles_per_claim)
    done = 0
    if claim == 0:
        _run_tiles(call, launch, 0, 0, tiles, tiles)
        return
    while done < tiles and not _is_cancelled(call):
        is_free = _workers_wanted(pool) > 0 and atomic_load(pool + POOL.owned) == 0
        if is_free and atomic_swap(pool + POOL.owned, 1) == 0:
            _share(pool, call, launch, done)
            atomic_swap(pool + POOL.owned, 0)
            return
        _run_tiles(call, launch, 0, done, min(done + claim, tiles), tiles)
        done += claim


@_compiled
def _run_loop(pool: int, call: int, first: int, length: int) -> int:
    """Returns the launch that follows it. Most loops are one launch, and one turn."""
    launch = first
    for turn in range(load(first + LAUNCH.turns)):
        store(call + CALL.turn, turn)
        launch = first
        for _ in range(length):
            _run_launch(pool, call, launch)
            launch = _launch_after(launch)
        if _is_cancelled(call):
            break
    return launch


@_compiled
def run(call: int) -> bool:
    """Runs an `abi.Call` on any thread. Returns whether it was cancelled or met a bad value."""
    program, times = load(call + CALL.program), load(call + CALL.times)
    pool = load(program + PROGRAM.pool)
    for index in range(load(program + PROGRAM.argument_count)):
        slot = call + CALL.nbytes + WORD * index
        store(slot, load(load(slot) + ARRAY_DATA))  # from an array's id; far quicker than in Python
    faults, fault_count = load(call + CALL.scratch), load(program + PROGRAM.fault_count)
    for index in range(fault_count):
        store(faults + WORD * index, 0)

    takes_a_core = load(program + PROGRAM.nanoseconds) > _SPIN_NS
    if takes_a_core:
        atomic_add(pool + POOL.callers, 1)
    control = float_control()
    set_float_control(control | load(pool + POOL.flush_bits))
    if times:
        store(times, _now(pool))
    launch, done, count = program + PROGRAM.nbytes, 0, load(program + PROGRAM.launch_count)
    while done < count:
        length = load(launch + LAUNCH.loop_length)
        looks_ahead = load(launch + LAUNCH.streamed) >= 0 and load(launch + LAUNCH.turns) == 1
        store(call + CALL.next_stream, _next_stream(launch, count - done - 1) if looks_ahead else 0)
        launch = _run_loop(pool, call, launch, length)
        for index in range(done, done + length if times else done):
            store(times + WORD * (index + 1), _now(pool))
        done += length
    set_float_control(control)
    if takes_a_core:
        atomic_add(pool + POOL.callers, -1)
        if atomic_load(pool + POOL.open_job) and _some_wanted_sleep(pool):
            _wake(pool)

    failed: bool = _is_cancelled(call)
    for index in range(fault_count):
        failed |= load(faults + WORD * index) != 0
    return failed


@_compiled
def serve(pool: int, me: int) -> None:
    """A worker's loop: joins each job that opens, polls for a while, then sleeps until woken."""
    set_float_control(float_control() | load(pool + POOL.flush_bits))
    joined, spins, idle_since = 0, 0, 0
    while not atomic_load(pool + POOL.stopping):
        job, is_wanted = atomic_load(pool + POOL.open_job), me <= _workers_wanted(pool)
        if not is_wanted:
            joined = 0  # so that it can return to a job that it left
        elif job != 0 and job != joined:
            joined = job
            atomic_add(pool + POOL.active, 1)
            if atomic_load(pool + POOL.open_job) == job:  # still open, and now it must wait for us
                _take_tiles(pool, me)
            atomic_add(pool + POOL.active, -1)
            spins, idle_since = 0, _now(pool)
            continue
        relax()
        spins += 1
        if spins % _SPINS_PER_YIELD:
            continue
        if is_wanted and _now(pool) - idle_since < _SPIN_NS:
            invoke(load(pool + POOL.sched_yield))
            continue
        invoke(load(pool + POOL.pthread_mutex_lock), pool + POOL.mutex)
        atomic_add(pool + POOL.sleeping, 1)
        job = atomic_load(pool + POOL.open_job)
        is_idle = job == 0 or job == joined or me > _workers_wanted(pool)
        if is_idle and not atomic_load(pool + POOL.stopping):
            invoke(load(pool + POOL.pthread_cond_wait), pool + POOL.condition, pool + POOL.mutex)
        atomic_add(pool + POOL.sleeping, -1)
        invoke(load(pool + POOL.pthread_mutex_unlock), pool + POOL.mutex)
        idle_since = _now(pool)
