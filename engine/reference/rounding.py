"""From exact values to those of a dtype, and whether a result is one of the roundings allowed."""

import numpy as np

from primd.engine.layout.dtypes import Array, DType
from primd.engine.reference.estimate import Estimate

_OVERFLOW_TO_NAN = (DType.f8_e4m3, DType.e8m0)


def as_numbers(array: Array) -> Array:
    """As floats that hold every value exactly."""
    if array.dtype == np.bool_:
        array = array.view(np.uint8) != 0
    return array.astype(np.longdouble if array.dtype == np.int64 else np.float64)


def rounded(values: Array, dtype: DType) -> Array:
    """To the nearest value of `dtype`, ties to even; integers saturate, and take NaN as 0."""
    with np.errstate(all="ignore"):
        if dtype == DType.s64:
            values = values.astype(np.longdouble)
        if dtype.is_integer and dtype != DType.boolean:
            values = np.clip(np.rint(np.nan_to_num(values)), *dtype.limits)
        elif dtype == DType.e8m0:  # which takes the power of two below
            values = values.astype(np.float32)
            _, exponent = np.frexp(np.maximum(np.abs(values), 2.0**-127))
            values = np.where(np.isfinite(values), np.ldexp(0.5, exponent), np.nan)
        elif not dtype.is_wide:
            values = values.astype(np.float32)  # as the contract computes
        return np.asarray(values).astype(dtype.element)


def unjudged(expected: Estimate, dtype: DType) -> Array:
    """Where the allowed error admits every value of `dtype`, so that nothing could be wrong."""
    low, high = allowed_range(expected, dtype)
    least, most = dtype.limits if dtype.is_integer else (-np.inf, np.inf)
    is_unbounded = np.isinf(expected.error) | (np.isnan(low) & ~np.isnan(expected.value))
    return np.asarray(is_unbounded | ((low <= least) & (most <= high)))


def mismatches(expected: Estimate, actual: Array, dtype: DType) -> Array:
    """Where `actual` is no rounding of a value within the allowed error."""
    low, high = allowed_range(expected, dtype)
    with np.errstate(all="ignore"):
        found = as_numbers(actual)
        agrees = ((low <= found) & (found <= high)) | (np.isnan(low) & np.isnan(found))
        if dtype in _OVERFLOW_TO_NAN:
            agrees |= np.isnan(found) & (np.isinf(low) | np.isinf(high))
        return np.asarray(~(agrees | unjudged(expected, dtype)))


def allowed_range(expected: Estimate, dtype: DType) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        error = np.where(np.isfinite(expected.value), expected.error, 0)
        if dtype == DType.boolean:
            may_be_zero, may_differ = np.abs(expected.value) <= error, expected.value != 0
            return as_numbers(~may_be_zero), as_numbers(may_differ | (error > 0))
        low, high = (_rounded_in_order(expected.value + e, dtype) for e in (-error, error))
        if dtype == DType.e8m0:  # which has no sign
            low, high = (
                np.where(abs(expected.value) <= error, 2.0**-127, np.minimum(low, high)),
                np.maximum(low, high),
            )
    return low, high


def _rounded_in_order(values: Array, dtype: DType) -> Array:
    """An overflow is an infinity, even where it is stored as NaN."""
    result = as_numbers(rounded(values, dtype))
    if dtype not in _OVERFLOW_TO_NAN:
        return result
    infinity = np.inf if dtype == DType.e8m0 else np.copysign(np.inf, values)
    return np.where(np.isnan(result) & ~np.isnan(values), infinity, result)
