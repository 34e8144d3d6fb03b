"""Reshape, transpose, slice and broadcast. They have no plans: a pass makes strides or a copy."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from primd.engine.ir.dims import differ, is_named
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.axes import with_size
from primd.engine.layout.dtypes import Array, ceil_div
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.views import BroadcastSpec, ReshapeSpec, SliceSpec, TransposeSpec, ViewSpec

S = TypeVar("S", bound=ViewSpec)


def _infer_reshape(spec: ReshapeSpec, args: Signature) -> ReshapeSpec:
    src, dims = args.operand("src", spec.src), spec.dims
    if dims.count(-1) > 1:
        raise InvalidArgument(f"dims {list(dims)} have -1 twice; give all but one", field="dims")
    known = math.prod(n for n in dims if n != -1)
    if -1 in dims and known == 0:
        raise InvalidArgument(
            f"beside a 0, the -1 in {list(dims)} could be any size; give it", field="dims"
        )
    if src.count % known if -1 in dims else differ(known, src.count):
        # The builder's `x[5]` is a slice and a reshape, and a named dim may turn out too short.
        hint = "make the products equal" if src.count != 0 else "is an index outside its axis?"
        raise InvalidArgument(
            f"src {list(src.dims)} has {src.count} elements, which dims {list(dims)} cannot hold; "
            f"{hint}",
            field="dims",
        )
    args.dense_result(tuple(src.count // known if n == -1 else n for n in dims), src.dtype)
    return spec


def _infer_transpose(spec: TransposeSpec, args: Signature) -> TransposeSpec:
    src = args.operand("src", spec.src)
    given = range(src.rank)[::-1] if spec.axes is None else spec.axes
    axes = tuple(checked_axis(axis, src.rank, "axes") for axis in given)
    if sorted(axes) != list(range(src.rank)):
        message = f"axes {list(given)} do not suit src {list(src.dims)}; name each of its dims once"
        raise InvalidArgument(message, field="axes")
    args.dense_result(tuple(src.dims[axis] for axis in axes), src.dtype)
    return spec.model_copy(update={"axes": axes})


def _infer_slice(spec: SliceSpec, args: Signature) -> SliceSpec:
    src = args.operand("src", spec.src)
    axis = checked_axis(spec.axis, src.rank)
    _, count = selected(spec, src.dims[axis])
    args.dense_result(with_size(src.dims, axis, count), src.dtype)
    return spec.model_copy(update={"axis": axis})


def selected(spec: SliceSpec, extent: int) -> tuple[int, int]:
    """The first index and the count, by Python's rules, which `range` has for numbers alone."""
    low, high = (0, extent) if spec.step > 0 else (-1, extent - 1)

    def bound(index: int | None, default: int) -> int:
        if index is None:
            return default
        return min(max(index + extent if index < 0 else index, low), high)

    start, stop = (low, high) if spec.step > 0 else (high, low)
    start, stop = bound(spec.start, start), bound(spec.stop, stop)
    span = stop - start if spec.step > 0 else start - stop
    first, end = (start, stop) if spec.step > 0 else (stop + 1, start + 1)
    if is_named([extent]) and not is_named([span]) and span > 1:  # `x[:8]` may have fewer than 8
        room: Any = end if is_named([end]) else extent - first
        span = room.at_most(span)
    elif is_named([first]) and not is_named([extent - first, end]):  # `x[-8:4]` may pass both ends
        size: Any = extent
        span = size.at_most(end) + size.at_most(extent - first) - size
    return start, max(ceil_div(span, abs(spec.step)), 0)


def _infer_broadcast(spec: BroadcastSpec, args: Signature) -> BroadcastSpec:
    src = args.operand("src", spec.src)
    aligned = zip(reversed(src.dims), reversed(spec.dims), strict=False)
    if src.rank > len(spec.dims) or any(n not in (1, full) for n, full in aligned):
        raise InvalidArgument(
            f"src {list(src.dims)} does not broadcast to {list(spec.dims)}; aligned on the right, "
            "each of its dims must be the same or 1",
            field="dims",
        )
    args.dense_result(spec.dims, src.dtype)
    return spec


def _view(infer: Callable[[S, Signature], S], in_numpy: Callable[[S, Array], Array]) -> Kind[S]:
    def reference(problem: Problem[S], x: Mapping[str, Array]) -> dict[str, Estimate]:
        src = Estimate.of_operand(problem, "src", x)
        return {"dst": src.rearranged(lambda part: in_numpy(problem.spec, part))}

    return Kind(infer, {}, reference, lambda problem: Summary(format_dims(problem["dst"].dims)))


def _sliced(spec: SliceSpec, x: Array) -> Array:
    return x[(slice(None),) * spec.axis + (slice(spec.start, spec.stop, spec.step),)]


KINDS: dict[str, Kind[Any]] = {
    "broadcast": _view(_infer_broadcast, lambda spec, x: np.broadcast_to(x, spec.dims)),
    "reshape": _view(_infer_reshape, lambda spec, x: np.reshape(x, spec.dims)),
    "slice": _view(_infer_slice, _sliced),
    "transpose": _view(_infer_transpose, lambda spec, x: np.transpose(x, spec.axes)),
}
