"""Typed values whose operators emit LLVM IR.

A value is a scalar or a vector of any length; LLVM splits a long one over several registers.
Python numbers and scalars broadcast against vectors. Nothing is fast-math.
"""

import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np

from primd.engine.cpu.jit.isa import Isa

_BITS = {"half": 16, "float": 32, "double": 64, "ptr": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 0  # 0 for a scalar

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    def times(self, lanes: int) -> "Type":
        """A vector of this element type: `F32.times(8)` is <8 x float>."""
        return Type(self.element, lanes)

    @property
    def is_float(self) -> bool:
        return self.element in ("half", "float", "double")

    @property
    def bits(self) -> int:
        return _BITS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """As an overloaded intrinsic's name spells this type."""
        element = f"f{self.bits}" if self.is_float else self.element
        return f"v{self.lanes}{element}" if self.lanes else element


F16, F32, F64, PTR = Type("half"), Type("float"), Type("double"), Type("ptr")
I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))


class _Variable(Protocol):
    value: "Value"


class Emitter(Protocol):
    isa: Isa

    def emit(self, type_: Type, instruction: str) -> "Value": ...
    def effect(self, instruction: str) -> None: ...
    def intrinsic(self, name: str, type_: Type | None, *arguments: "Value") -> "Value": ...
    def variable(self, initial: "Value") -> _Variable: ...
    def when(self, condition: "Value") -> AbstractContextManager[None]: ...


class Value:
    __slots__ = ("code", "ref", "type")

    def __init__(self, code: Emitter, type_: Type, ref: str) -> None:
        self.code, self.type, self.ref = code, type_, ref

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known yet; use where() or Function.when()")

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, other: "Number") -> "Value":
        """`other`, with this value's type."""
        if not isinstance(other, Value):
            return constant(self.code, self.type, other)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def _pair(self, other: "Number") -> tuple["Value", "Value"]:
        other = self.like(other)
        return other.like(self), other

    def _binary(self, on_floats: str, on_integers: str, other: "Number") -> "Value":
        a, b = self._pair(other)
        return self.code.emit(
            a.type, f"{on_floats if a.type.is_float else on_integers} {a}, {b.ref}"
        )

    def _compare(self, on_floats: str, on_integers: str, other: "Number") -> "Value":
        a, b = self._pair(other)
        test = f"fcmp {on_floats}" if a.type.is_float else f"icmp {on_integers}"
        return self.code.emit(I1.times(a.lanes), f"{test} {a}, {b.ref}")

    def __add__(self, other: "Number") -> "Value":
        if self.type != PTR:
            return self._binary("fadd", "add", other)
        step = other if isinstance(other, Value) else f"i64 {other}"  # in bytes
        return self.code.emit(PTR, f"getelementptr i8, {self}, {step}")

    def __sub__(self, other: "Number") -> "Value":
        return self._binary("fsub", "sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: "Number") -> "Value":
        return self._binary("fmul", "mul", other)

    def __truediv__(self, other: "Number") -> "Value":
        return self._binary("fdiv", "", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __floordiv__(self, other: "Number") -> "Value":
        """This and `%` are for integers that are not negative."""
        return self._binary("", "udiv", other)

    def __mod__(self, other: "Number") -> "Value":
        return self._binary("", "urem", other)

    def __and__(self, other: "Number") -> "Value":
        return self._binary("", "and", other)

    def __or__(self, other: "Number") -> "Value":
        return self._binary("", "or", other)

    def __xor__(self, other: "Number") -> "Value":
        return self._binary("", "xor", other)

    def __lshift__(self, other: "Number") -> "Value":
        return self._binary("", "shl", other)

    def __rshift__(self, other: "Number") -> "Value":
        """Shifts zeros in."""
        return self._binary("", "lshr", other)

    def signed(self, instruction: str, other: "Number") -> "Value":
        """LLVM's `sdiv`, `srem`, `frem` or `ashr`, which go by the sign."""
        return self._binary(instruction, instruction, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self.apply("fabs")

    def __lt__(self, other: "Number") -> "Value":
        return self._compare("olt", "slt", other)

    def __le__(self, other: "Number") -> "Value":
        return self._compare("ole", "sle", other)

    def __gt__(self, other: "Number") -> "Value":
        return self._compare("ogt", "sgt", other)

    def __ge__(self, other: "Number") -> "Value":
        return self._compare("oge", "sge", other)

    def equals(self, other: "Number") -> "Value":
        return self._compare("oeq", "eq", other)

    def differs(self, other: "Number") -> "Value":
        return self._compare("une", "ne", other)

    def is_below_unsigned(self, limit: "Number") -> "Value":
        """0 <= self < limit, in one comparison."""
        return self._compare("", "ult", limit)

    def is_nan(self) -> "Value":
        return self._compare("uno", "", self)

    def any(self) -> "Value":
        return self.code.intrinsic(f"llvm.vector.reduce.or.{self.type.suffix}", I1, self)

    def apply(self, intrinsic: str, *others: "Number") -> "Value":
        """An LLVM intrinsic whose arguments and result have one type, as in `x.apply("sqrt")`."""
        arguments = (self, *map(self.like, others))
        return self.code.intrinsic(f"llvm.{intrinsic}.{self.type.suffix}", self.type, *arguments)

    def to(self, element: Type, *, signed: bool = True) -> "Value":
        """The same number in another element type. A float must fit the integer it becomes."""
        source, target = self.type, element.times(self.lanes)
        if source == target:
            return self
        if PTR in (source, target):
            cast = "ptrtoint" if source == PTR else "inttoptr"
        elif source.is_float and target.is_float:
            cast = "fpext" if target.bits > source.bits else "fptrunc"
        elif source.is_float or target.is_float:
            cast = "fptosi" if source.is_float else "sitofp" if signed else "uitofp"
        else:
            cast = "trunc" if target.bits < source.bits else "sext" if signed else "zext"
        return self.code.emit(target, f"{cast} {self} to {target}")

    def bits(self, element: Type) -> "Value":
        """The same bits, read as another element type."""
        target = element.times(self.lanes * self.type.bits // element.bits)
        return self.code.emit(target, f"bitcast {self} to {target}")

    def splat(self, lanes: int) -> "Value":
        return pack([self]).shuffle([0] * lanes)

    def shuffle(self, indices: Sequence[int], other: "Value | None" = None) -> "Value":
        """The lanes at `indices`, counting on through `other`."""
        picks = ", ".join(f"i32 {index}" for index in indices)
        second = other if other is not None else f"{self.type} poison"
        instruction = f"shufflevector {self}, {second}, <{len(indices)} x i32> <{picks}>"
        return self.code.emit(self.type.times(len(indices)), instruction)

    def __getitem__(self, lane: int) -> "Value":
        return self.code.emit(self.type.times(0), f"extractelement {self}, i32 {lane}")

    def load(self, type_: Type) -> "Value":
        return self.code.emit(type_, f"load {type_}, {self}, align 1")

    def load_where(self, mask: "Value", element: Type) -> "Value":
        """The other lanes are 0, and their addresses are not touched."""
        type_ = element.times(mask.lanes)
        arguments = (self, constant(self.code, I32, 1), mask, constant(self.code, type_, 0))
        return self.code.intrinsic(f"llvm.masked.load.{type_.suffix}.p0", type_, *arguments)

    def store(self, value: "Value") -> None:
        self.code.effect(f"store {value}, {self}, align 1")

    def prefetch(self) -> None:
        """Asks for this address in L2. One that is not mapped is harmless."""
        hints = (constant(self.code, I32, n) for n in (0, 2, 1))  # to read, locality, data
        self.code.intrinsic("llvm.prefetch.p0", None, self, *hints)


Number = Value | float
Vec = Value  # a vector of floats, in formulas


def constant(code: Emitter, type_: Type, number: float) -> Value:
    if type_.is_float:
        exact = float(np.float32(number)) if type_.element == "float" else float(number)
        text = "0x" + struct.pack(">d", exact).hex()
    else:
        half = 1 << (type_.bits - 1)
        text = str((int(number) + half) % (2 * half) - half)
    return Value(code, type_, f"splat ({type_.element} {text})" if type_.lanes else text)


def lane_indices(code: Emitter, lanes: int) -> Value:
    return Value(code, I32.times(lanes), f"<{', '.join(f'i32 {i}' for i in range(lanes))}>")


def pack(scalars: Sequence[Value]) -> Value:
    code, type_ = scalars[0].code, scalars[0].type.times(len(scalars))
    vector = Value(code, type_, "poison")
    for lane, scalar in enumerate(scalars):
        vector = code.emit(type_, f"insertelement {vector}, {scalar}, i32 {lane}")
    return vector


def concatenate(vectors: Sequence[Value]) -> Value:
    """Joins vectors of one type. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def where(condition: Value, then: Number, otherwise: Number) -> Value:
    given = [v for v in (then, otherwise) if isinstance(v, Value)]
    lanes = max(v.lanes for v in (condition, *given))
    model = Value(condition.code, (given[0].type if given else F32).times(lanes), "poison")
    choice = f"select {condition}, {model.like(then)}, {model.like(otherwise)}"
    return condition.code.emit(model.type, choice)


def at_most(x: Value, limit: Number) -> Value:
    """One instruction on x86; a NaN in `x` passes through."""
    return where(x > limit, limit, x)


def at_least(x: Value, limit: Number) -> Value:
    return where(x < limit, limit, x)


def clamp(x: Value, low: Number, high: Number) -> Value:
    return at_most(at_least(x, low), high)


def fma(a: Number, b: Number, c: Number) -> Value:
    """a * b + c, rounded once where the ISA can."""
    widest = max((v for v in (a, b, c) if isinstance(v, Value)), key=lambda v: v.lanes)
    return widest.like(a).apply("fmuladd", b, c)
