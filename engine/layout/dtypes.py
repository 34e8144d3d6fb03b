"""Element types, and buffers that kernels can use."""

import ctypes
import math
from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from primd.engine.layout.cached import cached_property

Array = NDArray[Any]
Dims = tuple[int, ...]
CACHE_LINE = 64
F32_BYTES = 4
_FINFO: Any = ml_dtypes.finfo
_IINFO: Any = ml_dtypes.iinfo
ARRAY_DATA = object.__basicsize__  # where NumPy's C struct has the address of the elements


class DType(StrEnum):
    f32 = "f32"
    bf16 = "bf16"
    f16 = "f16"
    s32 = "s32"
    s8 = "s8"
    u8 = "u8"
    f64 = "f64"
    s64 = "s64"
    boolean = "bool"
    f8_e4m3 = "f8_e4m3"
    f8_e5m2 = "f8_e5m2"
    s4 = "s4"
    u4 = "u4"
    f4_e2m1 = "f4_e2m1"
    e8m0 = "e8m0"  # a power of two, for scales
    s16 = "s16"  # never in a spec: 8-bit values minus their zero points

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype of a payload, which is u8 for one that is sent as bytes."""
        return _NUMPY[DType.u8 if self.is_sent_as_bytes else self]

    @property
    def element(self) -> np.dtype[Any]:
        """The type of an array that has one value in each element."""
        return _NUMPY[self]

    @cached_property
    def size(self) -> int:
        """In bytes. No kernel addresses a 4-bit element, for which this is 1."""
        return _NUMPY[self].itemsize

    @cached_property
    def bits(self) -> int:
        return 4 if self in (DType.s4, DType.u4, DType.f4_e2m1) else 8 * self.size

    @cached_property
    def is_sent_as_bytes(self) -> bool:
        return self.bits == 4 or self == DType.e8m0

    @cached_property
    def is_integer(self) -> bool:
        return _NUMPY[self].kind in "iub" or self in (DType.s4, DType.u4)

    @property
    def is_byte(self) -> bool:
        return self in (DType.s8, DType.u8)

    @property
    def largest(self) -> float:
        """The largest finite value."""
        return self.limits[1] if self.is_integer else float(_FINFO(self.element).max)

    @property
    def least_scale(self) -> float:
        """The smallest scale that `dynamic_fp` gives: a float's epsilon, as in oneDNN."""
        return 2.0**-126 if self == DType.e8m0 else float(_FINFO(self.element).eps)

    @property
    def is_wide(self) -> bool:
        """f64, s64 or bool: NumPy's defaults, which are narrowed unless a descriptor names them."""
        return _NUMPY[self] in CONVERTIBLE

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer type."""
        if self == DType.boolean:
            return 0, 1
        info = _IINFO(self.element)
        return int(info.min), int(info.max)

    @property
    def default_product_dtype(self) -> "DType":
        """The default dst of a sum of products whose src has this type."""
        return DType.f32 if self.is_integer else self

    @staticmethod
    def of(dtype: np.dtype[Any]) -> "DType":
        """The type that holds `dtype`'s values; NumPy's defaults narrow to f32, s32 and u8."""
        return CONVERTIBLE.get(dtype) or _FROM_NUMPY[dtype]

    @staticmethod
    def exactly(dtype: np.dtype[Any]) -> "DType":
        return _FROM_NUMPY[dtype]


_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.f32: np.dtype(np.float32),
    DType.bf16: np.dtype(ml_dtypes.bfloat16),
    DType.f16: np.dtype(np.float16),
    DType.s32: np.dtype(np.int32),
    DType.s8: np.dtype(np.int8),
    DType.u8: np.dtype(np.uint8),
    DType.s16: np.dtype(np.int16),
    DType.s64: np.dtype(np.int64),
    DType.f64: np.dtype(np.float64),
    DType.boolean: np.dtype(np.bool_),
    DType.f8_e4m3: np.dtype(ml_dtypes.float8_e4m3fn),
    DType.f8_e5m2: np.dtype(ml_dtypes.float8_e5m2),
    DType.s4: np.dtype(ml_dtypes.int4),
    DType.u4: np.dtype(ml_dtypes.uint4),
    DType.f4_e2m1: np.dtype(ml_dtypes.float4_e2m1fn),
    DType.e8m0: np.dtype(ml_dtypes.float8_e8m0fnu),
}
CONVERTIBLE: dict[np.dtype[Any], DType] = {
    np.dtype(np.float64): DType.f32,
    np.dtype(np.int64): DType.s32,
    np.dtype(np.bool_): DType.u8,
}
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _NUMPY.items()}


def address(array: Array) -> int:
    # `array.ctypes.data` is the same, ten times slower.
    return ctypes.c_size_t.from_address(id(array) + ARRAY_DATA).value


def aligned_zeros(shape: Dims, dtype: DTypeLike) -> Array:
    """As `aligned_empty`. A large array takes memory only as its pages are written."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)


def aligned_empty(shape: Dims, dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no vector straddles two."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size < 4096:  # not worth the microsecond that aligning takes
        return np.empty(shape, dtype)
    raw = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def power_of_two_from(n: int) -> int:
    """The smallest power of two that is `n` or more."""
    return 1 << (n - 1).bit_length()


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step
