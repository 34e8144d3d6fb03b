"""The arithmetic of a tile: how one 4-byte word of a row of A multiplies a row of a panel of B."""

from dataclasses import dataclass

from primd.engine.cpu.jit.convert import STORAGE, widen
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.values import F32, I8, I16, I32, Type, Value, fma
from primd.engine.layout.dtypes import DType


@dataclass(frozen=True)
class Product:
    """A word is one f32, two s16 or four bytes. Integer products are exact: none saturates."""

    rows: DType = DType.f32
    weights: DType = DType.f32

    @property
    def total(self) -> Type:
        return I32 if self.rows.is_integer else F32

    @property
    def group(self) -> int:
        """Elements of the reduction in one step."""
        return 4 // self.rows.size

    @property
    def column_bytes(self) -> int:
        return self.group * self.weights.size

    def load_a(self, pointer: Value, lanes: int) -> Value:
        return pointer.load(self.total).splat(lanes)

    def load_b(self, pointer: Value, lanes: int) -> Value:
        stored = pointer.load(STORAGE[self.weights].times(lanes * self.group))
        return (
            stored.to(STORAGE[self.rows]) if self.rows.is_integer else widen(stored, self.weights)
        )

    def accumulate(self, total: Value, a: Value, b: Value) -> Value:
        if self.group == 1:
            return fma(a, b, total)
        return (
            dot_pairs(total, a.bits(I16), b) if self.group == 2 else dot_bytes(total, a.bits(I8), b)
        )


def byte_rows(isa: Isa) -> DType | None:
    """The dtype that this CPU can multiply by s8 four at a time, if any."""
    return DType.s8 if "dotprod" in isa.extras else DType.u8 if _has_vnni(isa) else None


def _has_vnni(isa: Isa) -> bool:
    return any(name.endswith("vnni") for name in isa.extras)


def dot_bytes(total: Value, a: Value, b: Value) -> Value:
    code = total.code
    name = (
        f"x86.avx512.vpdpbusd.{32 * total.lanes}"
        if _has_vnni(code.isa)
        else "aarch64.neon.sdot.v4i32.v16i8"
    )
    return code.intrinsic(f"llvm.{name}", total.type, total, a, b)


def dot_pairs(total: Value, a: Value, b: Value) -> Value:
    code, lanes = total.code, total.lanes
    if _has_vnni(code.isa):
        return code.intrinsic(f"llvm.x86.avx512.vpdpwssd.{32 * lanes}", total.type, total, a, b)
    if code.isa.arch == "x86_64":
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
        total += code.intrinsic(f"llvm.x86.{name}", total.type, a, b)
    else:
        for first in (0, 1):
            half = range(first, 2 * lanes, 2)
            total += a.shuffle(half).to(I32) * b.shuffle(half).to(I32)
    # Empty assembly, or LLVM regroups the sums of unrolled steps and runs out of registers.
    barrier = '"", "=v,0"' if code.isa.arch == "x86_64" else 'sideeffect "", "=w,0"'
    return code.emit(total.type, f"call {total.type} asm {barrier}({total})")
