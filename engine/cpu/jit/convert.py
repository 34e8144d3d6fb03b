"""Stored element types to f32 and back: round half to even, saturate, and NaN becomes integer 0."""

from typing import NamedTuple

import numpy as np

from primd.engine.cpu.jit.values import (
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    Type,
    Value,
    Vec,
    at_least,
    at_most,
    clamp,
    where,
)
from primd.engine.layout.dtypes import DType

STORAGE: dict[DType, Type] = {
    DType.f32: F32,
    DType.bf16: I16,
    DType.f16: I16,
    DType.s32: I32,
    DType.s8: I8,
    DType.u8: I8,
    DType.s16: I16,
    DType.s64: I64,
    DType.f64: F64,
    **dict.fromkeys((DType.boolean, DType.f8_e4m3, DType.f8_e5m2, DType.e8m0), I8),
    **dict.fromkeys((DType.s4, DType.u4, DType.f4_e2m1), I8),  # in the low half; the rest is 0
}
_LAST_BELOW_2_31 = 2.0**31 - 128  # of the values that f32 has

# The fields of the float formats. A bf16 is the upper half of an f32.
_F32_EXPONENT, _F32_QUIET_NAN_BIT, _F32_MANTISSA_BITS, _F32_BIAS = 0x7F800000, 0x400000, 23, 127
_F16_SIGN, _F16_EXPONENT, _F16_MANTISSA, _F16_NAN = 0x8000, 0x7C00, 0x3FF, 0x7E00
_F16_LEAST_NORMAL = 0x400
_BF16_DROPPED, _F16_DROPPED = 16, 13  # the bits of an f32's mantissa that each has no room for
_F16_REBIAS = (127 - 15) << 23  # the difference of the exponents' biases, in an f32's bits


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    overflow: float  # every larger magnitude gets the bits that this one would have
    nan: int


# An overflow gives an infinity, but NaN in e4m3, which has none. e2m1 has neither, and saturates.
_FORMATS = {
    DType.f16: _Format(10, 15, 2.0**16, _F16_NAN),
    DType.f8_e5m2: _Format(2, 15, 2.0**16, 0x7E),
    DType.f8_e4m3: _Format(3, 7, 480, 0x7F),
    DType.f4_e2m1: _Format(1, 1, 6, 0),
}


def widen(stored: Value, dtype: DType, element: Type = F32) -> Vec:
    """Stored values as `element`, without passing through f32 where that would round."""
    if dtype == DType.bf16:
        stored = (stored.to(I32, signed=False) << _BF16_DROPPED).bits(F32)
    elif dtype == DType.f16:
        stored = stored.bits(F16).to(F32) if stored.code.isa.converts_f16 else _from_f16(stored)
    elif dtype in _FORMATS:
        stored = _from_small_float(stored, dtype)
    elif dtype == DType.e8m0:  # whose least value is subnormal in f32, and whose last is NaN
        bits = stored.to(I32, signed=False) << _F32_MANTISSA_BITS
        is_extreme = bits.equals(0) | bits.equals(_F32_EXPONENT)
        stored = where(is_extreme, bits | _F32_QUIET_NAN_BIT, bits).bits(F32)
    elif dtype == DType.s4:
        stored = (stored.to(I32) << 28).signed("ashr", 28)
    elif dtype == DType.boolean:  # any byte but 0 is true
        stored = stored.differs(0).to(I32, signed=False)
    elif dtype.size < 4:
        stored = stored.to(I32, signed=dtype not in (DType.u8, DType.u4))
    return stored.to(element)


def narrow(x: Vec, dtype: DType) -> Value:
    """`x` is f32, f64 or s64, or else already has the stored type."""
    if x.type.element == STORAGE[dtype].element:
        return x
    if dtype == DType.boolean:
        return x.differs(0).to(I8, signed=False)
    if dtype == DType.f64:
        return x.to(F64)
    if dtype.is_integer and not x.type.is_float:
        return clamp(x, *dtype.limits).to(STORAGE[dtype])
    if dtype == DType.s64:
        whole = where(x.is_nan(), 0.0, at_least(x, -(2.0**63))).apply("roundeven")
        return where(whole >= 2.0**63, 2**63 - 1, whole.to(I64))
    if dtype.is_integer and x.type.element == F64.element:
        whole = clamp(where(x.is_nan(), 0.0, x).apply("roundeven"), *dtype.limits)
        return whole.to(I32).to(STORAGE[dtype])
    x = x.to(F32)
    if dtype == DType.f32:
        return x
    if dtype == DType.bf16:
        bits = x.bits(I32)
        rounded = _rounded_to_even(bits, _BF16_DROPPED)
        return (where(x.is_nan(), bits | _F32_QUIET_NAN_BIT, rounded) >> _BF16_DROPPED).to(I16)
    if dtype == DType.f16 and x.code.isa.converts_f16:
        # Or LLVM may convert an earlier f64 straight to f16, by a library that is not linked.
        return x.apply("arithmetic.fence").to(F16).bits(I16)
    if dtype in _FORMATS:
        return _to_small_float(x, dtype)
    if dtype == DType.e8m0:  # as in oneDNN, the sign and the mantissa are dropped
        return (x.bits(I32) >> _F32_MANTISSA_BITS).to(I8)
    if dtype.bits == 4:
        return _to_integer(clamp(x, *dtype.limits), DType.s8) & 15
    if dtype == DType.s16:  # these are always integers, and fit
        return clamp(x.to(I32), -(2**15), 2**15 - 1).to(I16)
    return _to_integer(x, dtype)


def _to_integer(x: Vec, dtype: DType) -> Value:
    limits = np.iinfo(dtype.numpy)
    # x86 converts NaN, and a float that is too low, to the lowest s32. As a u8, that is 0.
    is_x86 = x.code.isa.arch == "x86_64"
    low = x if is_x86 and dtype == DType.u8 else where(x.is_nan(), 0.0, x)
    low = low if is_x86 else at_least(low, limits.min)
    bounded, result = at_most(low, min(limits.max, _LAST_BELOW_2_31)), I32.times(x.lanes)
    integer = x.code.intrinsic(f"llvm.lrint.{result.suffix}.{x.type.suffix}", result, bounded)
    if dtype == DType.s32:
        return where(x > _LAST_BELOW_2_31, limits.max, integer)
    if x.lanes == 64 and x.code.isa.name == "avx512" and not x.code.isa.is_emulated:
        return _packed_bytes(integer, dtype)
    return clamp(integer, limits.min, limits.max).to(I8)  # the clamp selects saturating packs


def _packed_bytes(integers: Value, dtype: DType) -> Value:
    """Four registers into one. For AVX-512, LLVM would narrow each by itself, which is slower."""

    def pack(name: str, element: Type, low: Value, high: Value) -> Value:
        return low.code.intrinsic(
            f"llvm.x86.avx512.{name}.512", element.times(2 * low.lanes), low, high
        )

    a, b, c, d = (integers.shuffle(range(i, i + 16)) for i in range(0, 64, 16))
    words = (pack("packssdw", I16, a, b), pack("packssdw", I16, c, d))
    mixed = pack("packuswb" if dtype == DType.u8 else "packsswb", I8, *words)
    # Each 128 bits now hold four bytes of each register.
    return mixed.bits(I32).shuffle([4 * (i % 4) + i // 4 for i in range(16)]).bits(I8)


def _rounded_to_even(bits: Value, dropped: int, plus: int = 0) -> Value:
    """`bits + plus`, raised so that shifting out its `dropped` low bits rounds half to even."""
    last_kept_bit, just_under_half = (bits >> dropped) & 1, (1 << (dropped - 1)) - 1
    return bits + (last_kept_bit + (just_under_half + plus))


def _from_f16(stored: Value) -> Vec:
    """For a CPU that has no instruction for it."""
    bits = stored.to(I32, signed=False)
    magnitude = (bits & (_F16_EXPONENT | _F16_MANTISSA)) << _F16_DROPPED
    subnormal = ((bits & _F16_MANTISSA).to(F32) * 2.0**-24).bits(I32)
    is_subnormal = magnitude < _F16_LEAST_NORMAL << _F16_DROPPED
    finite = where(is_subnormal, subnormal, magnitude + _F16_REBIAS)
    is_inf_or_nan = magnitude >= _F16_EXPONENT << _F16_DROPPED
    value = where(is_inf_or_nan, magnitude | _F32_EXPONENT, finite)
    sign = (bits & _F16_SIGN) << 16
    return (value | sign).bits(F32)


def _from_small_float(stored: Value, dtype: DType) -> Vec:
    """The same fields in an f16 differ only by the bias, subnormal numbers included."""
    mantissa_bits, bias, _, nan = _FORMATS[dtype]
    gap = 6 - dtype.bits + mantissa_bits  # the exponent bits that it has fewer
    if dtype.bits == 4:
        stored = (stored.to(I16) << 12).signed("ashr", 12)
    half = stored.to(I16) << (16 - dtype.bits - gap)
    if not gap:
        return widen(half, DType.f16)
    half &= _F16_SIGN | 0x7FFF >> gap
    if nan:  # all ones, which alone carries into the exponent's last bit
        half |= (half + (1 << 10 - mantissa_bits)) & 0x4000
    return widen(half, DType.f16) * 2.0 ** (15 - bias)


def _to_small_float(x: Vec, dtype: DType) -> Value:
    mantissa_bits, bias, overflow, nan = _FORMATS[dtype]
    a, dropped = at_most(abs(x), overflow), _F32_MANTISSA_BITS - mantissa_bits
    rebias = (_F32_BIAS - bias) << _F32_MANTISSA_BITS
    normal = _rounded_to_even(a.bits(I32), dropped, plus=-rebias) >> dropped
    rounder = a.like(2.0 ** (dropped + 1 - bias))  # its last place is the format's smallest step
    subnormal = (a + rounder).bits(I32) - rounder.bits(I32)
    magnitude = where(x.is_nan(), nan, where(a < 2.0 ** (1 - bias), subnormal, normal))
    sign = (x.bits(I32) >> 31) << (dtype.bits - 1)
    return (magnitude | sign).to(STORAGE[dtype])
