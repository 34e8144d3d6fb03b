"""Stored element types to f32 and back: round half to even, saturate, and NaN becomes integer 0."""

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
}
_LAST_BELOW_2_31 = 2.0**31 - 128


def widen(stored: Value, dtype: DType, element: Type = F32) -> Vec:
    """To `element`, without passing through f32 where that would round."""
    if dtype == DType.bf16:
        stored = (stored.to(I32, signed=False) << 16).bits(F32)
    elif dtype == DType.f16:
        stored = stored.bits(F16).to(F32) if stored.code.isa.converts_f16 else _from_f16(stored)
    elif dtype.size < 4:
        stored = stored.to(I32, signed=dtype != DType.u8)
    return stored.to(element)


def narrow(x: Vec, dtype: DType) -> Value:
    """`x` is f32, or else holds integers as f64, or already has the stored type."""
    if x.type.element == STORAGE[dtype].element:
        return x
    if x.type.element == F64.element and dtype == DType.s32:
        return clamp(x.apply("roundeven"), -(2**31), 2**31 - 1).to(I32)
    if dtype == DType.bf16:
        bits = x.bits(I32)
        rounded = bits + (((bits >> 16) & 1) + 0x7FFF)
        return (where(x.is_nan(), bits | 0x400000, rounded) >> 16).to(I16)
    if dtype == DType.f16:
        return x.to(F16).bits(I16) if x.code.isa.converts_f16 else _to_f16(x)
    if dtype == DType.s16:  # these are always integers, and fit
        return clamp(x.to(I32), -(2**15), 2**15 - 1).to(I16)
    limits = np.iinfo(dtype.numpy)
    low = where(x > 0, x, 0.0) if dtype == DType.u8 else where(x.is_nan(), 0.0, x)
    if dtype != DType.u8 and x.code.isa.arch != "x86_64":  # there, too low converts to the lowest
        low = at_least(low, limits.min)
    bounded, result = at_most(low, min(limits.max, _LAST_BELOW_2_31)), I32.times(x.lanes)
    integer = x.code.intrinsic(f"llvm.lrint.{result.suffix}.{x.type.suffix}", result, bounded)
    if dtype == DType.s32:
        return where(x > _LAST_BELOW_2_31, limits.max, integer)
    return clamp(integer, limits.min, limits.max).to(I8)  # the clamp selects saturating packs


def _from_f16(stored: Value) -> Vec:
    bits = stored.to(I32, signed=False)
    magnitude = (bits & 0x7FFF) << 13
    subnormal = ((bits & 0x3FF).to(F32) * 2.0**-24).bits(I32)
    finite = where(magnitude < 0x400 << 13, subnormal, magnitude + (112 << 23))  # f32's bias
    value = where(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite)
    return (value | ((bits & 0x8000) << 16)).bits(F32)


def _to_f16(x: Vec) -> Value:
    a = at_most(abs(x), 65536.0)
    bits = a.bits(I32)
    normal = (bits + (((bits >> 13) & 1) + (0xFFF - (112 << 23)))) >> 13
    subnormal = (a + 0.5).bits(I32) - 0x3F000000  # 0.5's last place is f16's smallest step
    magnitude = where(x.is_nan(), 0x7E00, where(a < 2.0**-14, subnormal, normal))
    return (magnitude | ((x.bits(I32) >> 16) & 0x8000)).to(I16)
