"""The records that Python, the driver and generated code pass to each other, each declared once.

Every field is a 64-bit word unless it says otherwise. On the class, a field's name gives its offset
in bytes, and `of` lists words in the record's order:

    Segment.depth                                   # 16
    Segment.of(a_offset=0, b_offset=64, depth=9)    # (0, 64, 9); a missing field is a TypeError
"""

import inspect
from collections import namedtuple
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, NamedTuple, Self, cast

WORD = 8
LINE_PAIR = 128  # CPUs fetch cache lines in pairs, so threads that share one slow each other
MAX_NAMED_AXES = 7
Address = Annotated[int, "address"]
LibcFunction = Annotated[int, "the address of the C function that has the field's name"]


class _Placement(NamedTuple):
    nbytes: int
    alignment: int


def placed(nbytes: int = WORD, alignment: int = WORD) -> Any:
    """For a field that is larger than a word, or more strictly aligned."""
    return _Placement(nbytes, alignment)


def _named_tuple(name: str, fields: Iterable[str]) -> Any:
    return namedtuple(name, fields)


class Record:
    nbytes: ClassVar[int]
    fields: ClassVar[dict[str, Any]]  # the annotation of each, in order
    of: ClassVar[Any]  # a named tuple with the same fields

    def __init_subclass__(cls) -> None:
        cls.fields, cls.nbytes = inspect.get_annotations(cls), 0
        cls.of = _named_tuple(cls.__name__, cls.fields)
        for name in cls.fields:
            nbytes, alignment = vars(cls).get(name, placed())
            offset = cls.nbytes + -cls.nbytes % alignment
            setattr(cls, name, offset)
            cls.nbytes = offset + nbytes

    @classmethod
    def offsets(cls) -> Self:
        """The offsets and `nbytes` in a named tuple, since Numba cannot read them from a class."""
        offsets = {name: getattr(cls, name) for name in (*cls.fields, "nbytes")}
        return cast(Self, _named_tuple(cls.__name__, offsets)(**offsets))


# From Python to the driver.


class Call(Record):
    """One run of a program. A word for each argument follows.

    Python puts the array's `id` there, and the driver replaces it with the address of its data.
    """

    program: Address
    scratch: Address
    zero: int  # always 0: the base of constants, whose bindings hold their full address
    cancelled: Address  # of the cancellation flag
    times: Address  # gets the clock before the first launch and after each; may be 0
    turn: int  # of the loop of launches that is running, from 0
    next_stream: Address  # of the next launch whose streamed operand is a constant; may be 0


class ProgramHeader(Record):
    """The launches follow, one after another."""

    pool: Address
    nanoseconds: int  # an estimate
    launch_count: int
    argument_count: int
    fault_count: int  # the first words of scratch, in which kernels report bad values
    thread_scratch_at: int  # bytes into scratch, past the buffers that launches share
    thread_scratch_bytes: int  # of each thread


class LaunchHeader(Record):
    """One kernel over one loop nest. These follow, in this order:

    - for each operand, the bytes from the start of its buffer to its first element;
    - for each loop, a `LoopHeader` and its words;
    - a word for each param, in the order in which the kernel asked for them;
    - in a loop of launches, each operand's bytes from one turn to the next;
    - for each operand, a `Binding`.
    """

    kernel: Address
    tiles: int
    tiles_per_claim: int  # that a thread takes at once; 0 keeps the launch on the calling thread
    nanoseconds: int
    operand_count: int
    loop_count: int
    frame_bytes: int
    bindings_at: int  # bytes from this header
    advances_at: int  # likewise; 0 outside a loop of launches
    turns: int  # that this launch runs, in turn with those that follow it in its loop
    loop_length: int  # on the first launch of a loop, the launches in it; otherwise 1
    streamed: int  # the index of the operand that the kernel fetches ahead of time, or -1


class LoopHeader(Record):
    """Loops are listed innermost first. Each operand's bytes from one tile to the next follow."""

    extent: int
    step: int
    tiles: int
    range_at: int  # bytes into the frame, where this loop's `TileRange` goes


class Binding(Record):
    """Where an operand's buffer is: `offset` bytes past the address in a slot of the call."""

    slot: int  # bytes into the call
    offset: int


class Timespec(Record):
    """C's `struct timespec`, which `clock_gettime` fills."""

    seconds: int
    nanoseconds: int


class PoolState(Record):
    """A cursor for each thread follows, one to a pair of cache lines: its next unclaimed tile."""

    threads: int
    flush_bits: int  # to set in the floating-point control register
    stopping: int  # once set, the workers return
    clock_gettime: LibcFunction
    sched_yield: LibcFunction
    pthread_mutex_lock: LibcFunction
    pthread_mutex_unlock: LibcFunction
    pthread_cond_wait: LibcFunction
    pthread_cond_broadcast: LibcFunction

    owned: int = placed(alignment=LINE_PAIR)  # whether some call has the workers
    last_job: int  # jobs are numbered from 1
    last_used: int  # the clock when that job ended

    open_job: int = placed(alignment=LINE_PAIR)  # the number of the job that workers may join, or 0
    job_call: Address
    job_launch: Address
    job_first_tile: int  # those before it were done before the call got the workers

    callers: int = placed(alignment=LINE_PAIR)  # threads that are running a call, unless it is tiny
    active: int = placed(alignment=LINE_PAIR)  # workers that have joined the job
    sleeping: int = placed(alignment=LINE_PAIR)
    mutex: int = placed(LINE_PAIR, LINE_PAIR)
    condition: int = placed(LINE_PAIR, LINE_PAIR)


# From the driver to a kernel.


class TileRange(Record):
    """The part of one axis that a tile covers."""

    start: int
    length: int


class Frame(Record):
    """The address of each operand's first element in the tile follows."""

    ranges: int = placed(MAX_NAMED_AXES * TileRange.nbytes)  # of the axes that the kernel names
    unnamed_range: int = placed(TileRange.nbytes)  # written for every other axis, and never read
    cancelled: Address
    # If the launch streams an operand: where this thread's next tile starts in it. After its last
    # tile, that is in the next launch's weights, or 0.
    upcoming: Address


# From the gemm kernel to a microkernel.


class Segment(Record):
    """A stretch of K that is contiguous in both A and B, such as one tap of a convolution."""

    a_offset: int  # bytes from the address of a row of A
    b_offset: int  # bytes from the address of a panel of B
    depth: int  # in steps of the microkernel


class Prefetch(Record):
    """Memory that will soon be needed. An empty one ends the list."""

    start: Address
    end: Address
    # Unless it is 0, the microkernel also fetches the same range at each multiple of this, up to
    # its `prefetch_streams`.
    pitch: int


class MicrokernelArguments(Record):
    """For C = A @ B or C += A @ B, on a strip of C that is at most MR rows high."""

    rows: int  # for a function that takes several heights
    a_rows: Address  # of a table with the address of each row of A
    a_panel_bytes: int  # from one panel's channels of A to the next's, if panels hold groups
    segments: Address  # of the first `Segment` to sum over
    segments_end: Address
    b: Address  # of the first panel
    panel_bytes: int  # from one panel of B to the next
    panels: int  # the strip is this many times NR columns wide
    c: Address
    c_pitch: int  # bytes from one row of C to the next
    addend: Address  # of what is added to the product: C itself, or a bias; or 0 for nothing
    addend_pitch: int
    second_addend: Address  # likewise, such as a residual
    second_addend_pitch: int
    relu: int  # unless 0, negative floats are stored as 0
    prefetches: Address  # of a list of `Prefetch`, to get through as far as there is time
