"""Checks that a tensor is the buffer that its descriptor describes, and converts its dtype."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import CONVERTIBLE, Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.schemas.errors import InvalidArgument, brief


def expected_inputs(problem: Problem[Any], sent: Collection[str]) -> dict[str, Memory]:
    """The descriptor for each name in `sent`, which must cover every input that is not bound."""
    required = {wire_name(name): md for name, md in problem.free_inputs.items()}
    optional = {wire_name(name): problem.inputs[name] for name in problem.unneeded}
    allowed: Mapping[str, Memory] = {**problem.outputs, **optional, **required}
    for name in sent:
        if name in problem.spec.constants:
            raise InvalidArgument(f"{name} is bound to a constant; do not send it", field=name)
        if name in problem.state:
            raise InvalidArgument(
                f"{name} is state, which the server keeps; do not send it", field=name
            )
        if name not in allowed:
            hint = problem.hint_for(name, required) if required else "it takes none"
            raise InvalidArgument(f"this primitive has no input {brief(name)}; {hint}", field=name)
    for name, md in required.items():
        if name not in sent:
            message = f"{name} is missing; send it as {md.dtype} of shape {list(md.wire_shape)}"
            raise InvalidArgument(message, field=name)
    return {name: allowed[name] for name in sent}


def check_mask(problem: Problem[Any], inputs: Mapping[str, Array]) -> None:
    """As floats, attention's bool mask would be added to the scores, and so hide nothing."""
    is_bool = problem.spec.kind == "attention" and "mask" in inputs and inputs["mask"].dtype == bool
    if is_bool and not problem["mask"].dtype.is_integer:
        message = (
            f'mask is bool but its descriptor says {problem["mask"].dtype}; add "dtype": "bool"'
        )
        raise InvalidArgument(message, field="mask")


def check_dtype(name: str, md: Memory, dtype: np.dtype[Any]) -> None:
    is_zero_point = name.startswith("zero_points.") and dtype.kind in "iu"
    is_zero_point = is_zero_point and md.dtype.bits != 4
    if dtype != md.dtype.numpy and dtype not in CONVERTIBLE and not is_zero_point:
        raise _wrong_dtype(name, md, dtype, "convert it")


def _wrong_dtype(field: str, md: Memory, dtype: np.dtype[Any], advice: str) -> InvalidArgument:
    if md.dtype.is_sent_as_bytes:
        advice = "send its bytes as UINT8"
    elif dtype == np.uint8 and not md.dtype.is_integer:
        advice = f'name the dtype that its bytes hold, such as "e8m0"; or {advice}'
    message = f"{field} is {dtype} but its descriptor says {md.dtype}; {advice}, or change that"
    return InvalidArgument(message, field=field)


def check_payload(name: str, md: Memory, dtype: np.dtype[Any], shape: Dims) -> None:
    check_dtype(name, md, dtype)
    if shape == md.wire_shape:
        return
    count, needed = math.prod(shape), math.prod(md.wire_shape)
    if md.dtype.bits == 4:
        if count < needed or (count > needed and isinstance(md.layout, Tag)):
            raise InvalidArgument(
                f"{name} has {count} bytes but its {math.prod(md.shape)} elements of {md.dtype} "
                f"take {needed}; send two in each byte, the first in the low half",
                field=name,
            )
    elif not isinstance(md.layout, Tag):
        if count < needed:
            raise InvalidArgument(
                f"{name} has {count} elements but its strides and offset reach {needed}; "
                "send the whole buffer",
                field=name,
            )
    elif _squeezed(shape) not in map(
        _squeezed, (md.shape, (needed,), md.alternative_shape or md.shape)
    ):
        if md.rank == 0:  # which has no tag to speak of
            message = f"{name} has shape {list(shape)} but its dims are []; send one number"
            raise InvalidArgument(message, field=name)
        raise InvalidArgument(
            f"{name} has shape {list(shape)} but dims {list(md.parent)} with tag {md.layout} need "
            f"{list(md.shape)}; send it in memory order, or flat",
            field=name,
        )


def checked_constant(name: str, md: Memory, constant: Constant) -> Constant:
    """Checks only its extent, as a graph may reshape one. Shapes are checked on binding."""
    array = constant.array
    check_binding(name, md, array.dtype, (array.size,))
    assert array.flags.c_contiguous
    return constant


def check_binding(name: str, md: Memory, dtype: np.dtype[Any], shape: Dims) -> None:
    """A stored tensor is read in place, so it is never converted."""
    field = f"constants.{name}"
    if dtype != md.dtype.numpy:
        advice = "upload it with keep_dtypes" if md.dtype.is_wide else "convert it"
        raise _wrong_dtype(field, md, dtype, advice)
    check_payload(field, md, dtype, shape)


def as_payload(name: str, md: Memory, array: Array) -> Array:
    """`array`, checked, converted from NumPy's default types, and safe to hand to a kernel."""
    is_ready = array.shape == md.wire_shape and array.dtype is md.dtype.numpy
    if is_ready and array.flags.c_contiguous:
        return array
    check_payload(name, md, array.dtype, array.shape)
    return np.ascontiguousarray(converted(name, array, md.dtype))


def converted(name: str, array: Array, dtype: DType) -> Array:
    if array.dtype == dtype.numpy:
        return array
    if dtype == DType.e8m0:
        return _as_exponents(name, array)
    dtype = DType.u8 if dtype.bits == 4 else dtype
    if dtype.is_integer and array.size:
        low, high = dtype.limits
        advice = "true and false" if dtype == DType.boolean else "let a reorder round and saturate"
        if dtype == DType.s64 and array.dtype.kind == "f":  # a larger one may have been rounded
            low, high, advice = 1 - 2**53, 2**53 - 1, "give the datatype INT64"
        unfit = (array < low) | (array > high) if array.dtype.kind != "b" else np.False_
        if array.dtype.kind == "f":
            unfit |= array != np.rint(array)
        if unfit.any():
            raise InvalidArgument(
                f"{name} holds {array[unfit].flat[0]}, which does not fit {dtype}; send whole "
                f"numbers from {low} to {high}, or {advice}",
                field=name,
            )
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = array.astype(dtype.numpy)
        if not dtype.is_integer and (overflowed := ~np.isfinite(narrow) & np.isfinite(array)).any():
            raise InvalidArgument(
                f"{name} holds {array[overflowed].flat[0]}, which is too large for {dtype}; "
                "scale it down, or send an infinity if that is meant",
                field=name,
            )
    return narrow


def _as_exponents(name: str, numbers: Array) -> Array:
    with np.errstate(all="ignore"):
        powers = numbers.astype(np.float32).astype(DType.e8m0.element)
    if (unfit := (powers.astype(np.float64) != numbers) & ~np.isnan(numbers)).any():
        raise InvalidArgument(
            f"{name} holds {numbers[unfit].flat[0]}, which e8m0 does not have; send powers of two, "
            "or their bytes as UINT8",
            field=name,
        )
    return powers.view(np.uint8)


def _squeezed(shape: Dims) -> Dims:
    return tuple(n for n in shape if n != 1)
