"""The shape rules of normalizations, and the axes that each takes its statistics over."""

import math
from typing import NamedTuple

import numpy as np

from primd.engine.ir.signature import Signature
from primd.engine.layout.axes import reduced
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.normalization import (
    GroupNormalizationSpec,
    LayerNormalizationSpec,
    NormalizationSpec,
)


def is_rms(spec: NormalizationSpec) -> bool:
    return isinstance(spec, LayerNormalizationSpec) and spec.rms


class Grouping(NamedTuple):
    """Which elements of src are normalized together."""

    dims: Dims  # of src, with C as [G, C/G] if there are groups
    axes: Dims  # of those, the ones that statistics are taken over
    channels: Dims  # the dims of scale and shift, as they broadcast to src: [1, C, 1, 1]

    @staticmethod
    def of(spec: NormalizationSpec, dims: Dims) -> "Grouping":
        rank = len(dims)
        if isinstance(spec, LayerNormalizationSpec):
            return Grouping(dims, (rank - 1,), (*[1] * (rank - 1), dims[-1]))
        channels = (1, dims[1], *[1] * (rank - 2))
        if isinstance(spec, GroupNormalizationSpec):
            divided = (dims[0], spec.groups, dims[1] // spec.groups, *dims[2:])
            return Grouping(divided, tuple(range(2, rank + 1)), channels)
        return Grouping(dims, (0, *range(2, rank)), channels)

    @property
    def statistics(self) -> Dims:
        return reduced(self.dims, self.axes)

    def average(self, values: Array) -> Array:
        """For the reference: the mean of each set of elements that are normalized together."""
        count = math.prod(self.dims[axis] for axis in self.axes)
        return np.asarray(values.sum(self.axes, keepdims=True) / count)


def infer(spec: NormalizationSpec, args: Signature) -> NormalizationSpec:
    src = args.source("src", spec.src)
    by_row = isinstance(spec, LayerNormalizationSpec)
    if src.rank < 2 and not by_row:
        message = f"{spec.kind} takes src as [N, C, ...], found {list(src.dims)}; add a batch of 1"
        raise InvalidArgument(message, field="src.dims")
    if isinstance(spec, GroupNormalizationSpec) and src.dims[1] % spec.groups:
        raise InvalidArgument(
            f"{spec.groups} groups do not divide {src.dims[1]} channels; use a divisor "
            "(dims are always N, C, H, W, whatever the tag)",
            field="groups",
        )
    args.result("dst", spec.dst, src.dims, src.dtype)
    for name, used in (("scale", spec.use_scale), ("shift", spec.use_shift)):
        if used:
            args.fixed(name, (src.dims[-1 if by_row else 1],), DType(spec.scale_shift_dtype))
    grouping = Grouping.of(spec, src.dims)
    shape = tuple(n for axis, n in enumerate(grouping.dims) if axis not in grouping.axes) or (1,)
    floats = DType.f64 if src.dtype == DType.f64 else DType.f32
    for name in ("variance",) if is_rms(spec) else ("mean", "variance"):
        args.fixed(name, shape, floats, output=not spec.use_global_stats)
    is_affine = spec.use_scale or spec.use_shift
    return spec if is_affine else spec.model_copy(update={"scale_shift_dtype": "f32"})
