"""The arithmetic of one step along K: 4 bytes of a row of A, times a row of a panel of B."""

from dataclasses import dataclass

from primd.engine.cpu.jit.convert import STORAGE, widen
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import F32, I8, I16, I32, Type, Value, fma
from primd.engine.layout.dtypes import DType

A_STEP_BYTES = 4
ACCUMULATOR_BYTES = 4
# Two products of a u8 and such a weight fit s16. ONNX Runtime's `reduce_range` keeps within it.
REDUCED_RANGE = 64


@dataclass(frozen=True)
class Product:
    """The dtypes of A and B as a microkernel reads them.

    A step takes one f32, two s16 or four bytes of A. Integer products are exact: none saturates.
    So where `has_saturating_byte_dot`, A may be bytes only if B is within the reduced range.
    """

    a: DType = DType.f32
    b: DType = DType.f32
    # Those that narrow weights are packed with.
    scales: DType | None = None
    zero_points: DType | None = None

    @property
    def accumulator(self) -> Type:
        return I32 if self.a.is_integer else F32

    @property
    def k_per_step(self) -> int:
        return A_STEP_BYTES // self.a.size

    @property
    def b_step_bytes(self) -> int:
        """Of one column."""
        return self.k_per_step * self.b.size

    def temporaries(self, isa: Isa) -> int:
        """The registers that `accumulate` needs: for a product, and for the ones that widen it."""
        if self.k_per_step == 4:
            return 2 if has_saturating_byte_dot(isa) else 0
        return self.k_per_step - 1

    def load_b(self, pointer: Value, lanes: int) -> Value:
        stored = pointer.load(STORAGE[self.b].times(lanes * self.k_per_step))
        return stored.to(STORAGE[self.a]) if self.a.is_integer else widen(stored, self.b)

    def accumulate(self, total: Value, a: Value, b: Value) -> Value:
        if self.k_per_step == 1:
            return fma(a, b, total)
        if self.k_per_step == 2:
            return dot_pairs(total, a.bits(I16), b)
        return dot_bytes(total, a.bits(I8), b)


F32_PRODUCT = Product()


def byte_dot_dtype(isa: Isa) -> DType | None:
    """The dtype of A that this CPU can multiply by s8 four at a time, if any."""
    return DType.s8 if "dotprod" in isa.extras else DType.u8 if _has_vnni(isa) else None


def has_saturating_byte_dot(isa: Isa) -> bool:
    """Whether it has only `vpmaddubsw`, which is exact just for a B within +-`REDUCED_RANGE`."""
    return isa.name in ("avx2", "avx512") and not _has_vnni(isa)


def _has_vnni(isa: Isa) -> bool:
    return any(name.endswith("vnni") for name in isa.extras)


def dot_bytes(total: Value, a: Value, b: Value) -> Value:
    code = total.code
    if code.isa.is_emulated:
        return _spelled_out(total, a, b, a_is_signed=byte_dot_dtype(code.isa) == DType.s8)
    if has_saturating_byte_dot(code.isa):
        name = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[total.lanes]
        pairs = code.intrinsic(f"llvm.x86.{name}", I16.times(2 * total.lanes), a, b)
        return dot_pairs(total, pairs, pairs.like(1))
    name = (
        f"x86.avx512.vpdpbusd.{32 * total.lanes}"
        if _has_vnni(code.isa)
        else "aarch64.neon.sdot.v4i32.v16i8"
    )
    return code.intrinsic(f"llvm.{name}", total.type, total, a, b)


def dot_pairs(total: Value, a: Value, b: Value) -> Value:
    code, lanes = total.code, total.lanes
    if code.isa.is_emulated:
        return _spelled_out(total, a, b)
    if _has_vnni(code.isa):
        return code.intrinsic(f"llvm.x86.avx512.vpdpwssd.{32 * lanes}", total.type, total, a, b)
    if code.isa.arch == "x86_64":
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
        total += code.intrinsic(f"llvm.x86.{name}", total.type, a, b)
    else:
        total = _spelled_out(total, a, b)
    # Empty assembly, or LLVM regroups the sums of unrolled steps and runs out of registers.
    barrier = '"", "=v,0"' if code.isa.arch == "x86_64" else 'sideeffect "", "=w,0"'
    return code.emit(total.type, f"call {total.type} asm {barrier}({total})")


def _spelled_out(total: Value, a: Value, b: Value, a_is_signed: bool = True) -> Value:
    """Adds to each lane of `total` the products of the elements that lie in that lane."""
    each = a.lanes // total.lanes
    for first in range(each):
        picks = range(first, a.lanes, each)
        total += a.shuffle(picks).to(I32, signed=a_is_signed) * b.shuffle(picks).to(I32)
    return total
