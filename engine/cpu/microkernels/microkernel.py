"""What the rest of a matrix product knows of its inner loop. The names are those of BLIS."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from primd.engine.cpu.abi import WORD, Address, MicrokernelArguments, Prefetch, Segment
from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import I64, PTR, Number, Value, at_least, where
from primd.engine.cpu.microkernels.products import ACCUMULATOR_BYTES, Product
from primd.engine.layout.dtypes import CACHE_LINE, Dims, round_up
from primd.engine.layout.memory import Memory

MAX_MR = 32
STREAMS = 4  # memory gives more to a core that reads this many at once
KC_MULTIPLE = 16  # K is cut at multiples of this many steps, a cache line of A


@dataclass(frozen=True)
class Microkernel:
    """Keeps an MR x NR tile of C in registers while it walks K, one step of `product` at a time.

    `emit(microkernel, isa, height)` writes the function for a strip of C with 1 to MR rows. That
    takes `abi.MicrokernelArguments`, and knows nothing of shapes or post-ops.

    `pack(microkernel, dims, n_axis)` gives the layout in which the function reads B, whose dims are
    [batches..., N, taps..., K]: panels of NR columns, each with `b_step_bytes` for every step.
    Packed weights are shared by this layout, so two ways to pack must not have equal layouts.
    """

    family: str
    mr: int
    nr: int
    # The most steps that are summed in a register, a multiple of KC_MULTIPLE. It keeps a strip of A
    # in L1, and rounding within the numeric contract.
    kc: int
    unroll: int  # steps in a turn of its loop
    emit: Callable[["Microkernel", Isa, int], Function] = field(repr=False)
    pack: Callable[["Microkernel", Dims, int], Memory] | None = field(repr=False)
    product: Product = field(default_factory=Product)
    # Of a grouped convolution, in a panel. Unless it is 0, the last batch dim of B is the groups,
    # and each panel reads its own channels of A.
    groups: int = 0
    skipped_columns: int = 0  # at the right of a panel, which hold only padding
    heights: tuple[int, ...] = ()  # if given, the function for each also takes the ones below it
    steps_at_once: int = 1  # a segment takes the time and the room of a multiple of these
    streaming_rows: int = 0  # a strip that is no higher reads up to `STREAMS` panels side by side
    prefetch_streams: int = 1  # see `abi.Prefetch`

    def __post_init__(self) -> None:
        assert self.mr <= MAX_MR
        if self.kc % KC_MULTIPLE:
            raise ValueError(f"KC is {self.kc}, but must be a multiple of {KC_MULTIPLE}")

    @property
    def name(self) -> str:
        columns = self.nr - self.skipped_columns
        return f"{self.family}_{self.mr}x{columns}_{self.product.a}_{self.product.b}"

    @property
    def is_tiled(self) -> bool:
        return self.steps_at_once > 1

    @property
    def b_step_bytes(self) -> int:
        """From one step's row of a panel to the next."""
        return self.nr * self.product.k_per_step * self.product.b.bits // 8

    def for_last_panel(self, columns: int, isa: Isa) -> "Microkernel":
        """Leaves out the vectors of the last panel that a product of `columns` does not reach."""
        if self.groups or not columns % self.nr:
            return self
        return replace(self, skipped_columns=self.nr - round_up(columns % self.nr, isa.lanes))

    def function_height(self, rows: int) -> int:
        return next((height for height in self.heights if height >= rows), rows)

    def source(self, isa: Isa, height: int | None = None) -> Function:
        """For strips of `height` rows, or else of MR."""
        return self.emit(self, isa, height or self.mr)

    def packed_layout(self, dims: Dims, n_axis: int) -> Memory:
        assert self.pack, "its panels hold more than one tensor"
        return self.pack(self, dims, n_axis)


class Strip(Function):
    """What the functions of all microkernels have in common.

    A is not packed. Each of its rows has an address, and K is a list of segments, so a convolution
    reads its taps where they lie. This is what oneDNN and libxsmm call a batch-reduce gemm.
    """

    def __init__(self, microkernel: Microkernel, isa: Isa, height: int) -> None:
        annotations = MicrokernelArguments.fields.values()
        super().__init__(isa, [PTR if x == Address else I64 for x in annotations])
        self.given = MicrokernelArguments.of(*self.arguments)
        self.microkernel, self.product, self.height = microkernel, microkernel.product, height
        self.zero = self.constant(0, self.product.accumulator.times(isa.lanes))

    def a_rows(self, offset: Number = 0) -> list[Value]:
        return [(self.given.a_rows + WORD * i).load(PTR) + offset for i in range(self.height)]

    @contextmanager
    def segments(self) -> Iterator[tuple[Value, Value, Value]]:
        """A loop that yields the fields of each `Segment`."""
        first, end = self.given.segments.to(I64), self.given.segments_end.to(I64)
        with self.loop(end, start=first, step=Segment.nbytes) as address:
            a_offset, b_offset, depth = (
                (address.to(PTR) + at).load(I64)
                for at in (Segment.a_offset, Segment.b_offset, Segment.depth)
            )
            yield a_offset, b_offset, depth

    def start_prefetching(self) -> None:
        self._entry_at = self.variable(self.given.prefetches)
        self._next_line, self._end = map(self.variable, self._prefetch_entry())

    def prefetch(self, nbytes: int) -> None:
        """The next part of the list."""
        with self.when(self._next_line.value < self._end.value):
            pitch = (self._entry_at.value + Prefetch.pitch).load(I64)
            is_one_run = pitch.equals(0)
            between = where(is_one_run, CACHE_LINE, pitch)
            for line in range(nbytes // CACHE_LINE):
                (self._next_line.value + between * line).to(PTR).prefetch()
            self._next_line.value += where(is_one_run, self.integer(nbytes), CACHE_LINE)
            with self.when(self._next_line.value >= self._end.value):
                self._entry_at.value += Prefetch.nbytes
                self._next_line.value, self._end.value = self._prefetch_entry()

    def _prefetch_entry(self) -> list[Value]:
        return [(self._entry_at.value + at).load(I64) for at in (Prefetch.start, Prefetch.end)]

    def store(self, cells: Sequence[tuple[Value, int, int]], left: Number = 0) -> None:
        """Finishes each (sums, row, columns past `left`), and writes it to C."""
        given, totals = self.given, [self.variable(sums) for sums, _, _ in cells]

        def addresses(origin: Value, pitch: Value) -> list[Value]:
            corner = origin + left * ACCUMULATOR_BYTES
            return [corner + pitch * i + ACCUMULATOR_BYTES * j for _, i, j in cells]

        addends = [
            (given.addend, given.addend_pitch),
            (given.second_addend, given.second_addend_pitch),
        ]
        for addend, pitch in addends[: 1 + self.zero.type.is_float]:
            with self.when(addend.to(I64).differs(0)):
                for total, address in zip(totals, addresses(addend, pitch), strict=True):
                    total.value += address.load(total.value.type)
        if self.zero.type.is_float:
            with self.when(given.relu.differs(0)):
                for total in totals:
                    total.value = at_least(total.value, 0)
        for total, address in zip(totals, addresses(given.c, given.c_pitch), strict=True):
            address.store(total.value)
