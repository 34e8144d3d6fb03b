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
    s16 = "s16"  # never in a spec: 8-bit values minus their zero points

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @cached_property
    def size(self) -> int:
        return _NUMPY[self].itemsize

    @property
    def is_integer(self) -> bool:
        return _NUMPY[self].kind in "iub"

    @property
    def is_wide(self) -> bool:
        """One of NumPy's defaults, which a tensor keeps only where a descriptor names it."""
        return _NUMPY[self] in CONVERTIBLE

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer type."""
        if self == DType.boolean:
            return 0, 1
        return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)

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
    """The least that is `n` or more."""
    return 1 << (n - 1).bit_length()


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step
