"""What the rest of a matrix product knows of its inner loop. The names are those of BLIS."""

from collections.abc import Callable
from dataclasses import dataclass, field

from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.microkernels.products import Product
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.memory import Memory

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

    mr: int
    nr: int  # a multiple of the ISA's lanes
    # The most steps that are summed in a register, a multiple of KC_MULTIPLE. It keeps a strip of A
    # in L1, and rounding within the numeric contract.
    kc: int
    unroll: int  # steps in a turn of its loop. Each turn prefetches one row of B.
    emit: Callable[["Microkernel", Isa, int], Function] = field(repr=False)
    pack: Callable[["Microkernel", Dims, int], Memory] = field(repr=False)
    product: Product = field(default_factory=Product)

    def __post_init__(self) -> None:
        if self.kc % KC_MULTIPLE:
            raise ValueError(f"KC is {self.kc}, but must be a multiple of {KC_MULTIPLE}")

    @property
    def name(self) -> str:
        return f"tile_{self.mr}x{self.nr}_{self.product.a}_{self.product.b}"

    @property
    def b_step_bytes(self) -> int:
        """From one step's row of a panel to the next."""
        return self.nr * self.product.b_step_bytes

    def source(self, isa: Isa, height: int | None = None) -> Function:
        """For strips of `height` rows, or else of MR."""
        return self.emit(self, isa, height or self.mr)

    def packed_layout(self, dims: Dims, n_axis: int) -> Memory:
        return self.pack(self, dims, n_axis)
