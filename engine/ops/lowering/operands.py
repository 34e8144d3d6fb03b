"""A and B as the gemm kernel reads them, and the launch that multiplies them.

Both are lined up with the dims of dst, [batches and rows..., N]. In a convolution, the last of the
batches is the groups.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from primd.engine.cpu.kernels.gemm.launch import multiply
from primd.engine.cpu.kernels.gemm.summation import Summation
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.products import A_STEP_BYTES
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr, integer, load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.ops.builder import Builder, table

_PLANNING_BYTES_PER_TAP = 96  # a segment, and the arrays that it is made from


class Classes(NamedTuple):
    """Along one spatial dim, the runs of outputs that have the same taps outside the padding."""

    firsts: Array  # each run's first such tap
    stops: Array  # and the one after its last
    outputs: Array  # in each run


class Taps(NamedTuple):
    """The taps that a launch sums over, along one spatial dim."""

    indices: range  # in B
    a_bytes: int  # from one to the next
    classes: Classes


@dataclass(frozen=True)
class Rows:
    """A, as [batches and rows..., K]. K is contiguous, and zeros pad it as they do in B."""

    tensor: Tensor
    taps: Sequence[Taps] = ()  # along dims 1, 2 and so on
    is_padded: bool = True  # with zeros; otherwise the taps in the padding must not be read


@dataclass(frozen=True)
class Panels:
    """B, packed for a microkernel from [batches and rows..., N, taps..., K]."""

    packed: Tensor
    n_axis: int
    microkernel: Microkernel
    batched_taps: tuple[range, ...] = ()  # that are not summed, but each give a batch of dst

    @staticmethod
    def of(
        build: Builder[Any], b: Expr, dims: Dims, n_axis: int, microkernel: Microkernel
    ) -> "Panels":
        return Panels(build.packed(b, microkernel.packed_layout(dims, n_axis)), n_axis, microkernel)

    @property
    def dims(self) -> Dims:
        return self.packed.md.dims[: self.n_axis + 1]

    @property
    def kernel(self) -> Dims:
        return self.packed.md.dims[self.n_axis + 1 : -1]

    @property
    def tap_steps(self) -> int:
        return self.packed.md.padded[-1] // self.microkernel.product.k_per_step

    def columns(self) -> Tensor:
        """The gemm kernel's "b". Batched taps come first."""
        md, n_axis = self.packed.md, self.n_axis
        column = math.prod(self.kernel) * md.padded[-1]
        strides = [*(md.offset_along(dim, 1) for dim in range(n_axis)), column]
        if self.microkernel.groups:
            strides[-2] = column * self.dims[-1]
        steps, shift = [], 0
        for dim, taps in enumerate(self.batched_taps, n_axis + 1):
            steps.append(md.offset_along(dim, 1) * taps.step)
            shift += md.offset_along(dim, taps.start)
        dims = (*map(len, self.batched_taps), *self.dims)
        return self.packed.restrided(dims, (*steps, *strides), shift)


def gemm_launch(
    build: Builder[Any],
    a: Rows,
    b: Panels,
    dst: Tensor,
    finish: Expr,
    largest_product: int,
    compensation: Tensor | None = None,
) -> Launch:
    """dst = finish(A @ B).

    `compensation` is added to the sums. Along each spatial dim, it has an index for each class.
    """
    rank, microkernel = dst.md.rank, b.microkernel
    tensors = {
        "a": a.tensor.slice(rank - 1, 0, 1),
        "b": b.columns(),
        "dst": dst,
        **finish.named_tensors(),
    }
    compensation_pitch = 0
    if compensation:
        for dim in range(1, len(a.taps) + 1):
            compensation = compensation.slice(dim, 0, 1)
        tensors["compensation"] = compensation
        compensation_pitch = compensation.md.count * compensation.md.dtype.size
    if (compensation or not a.is_padded) and any(len(x.classes.outputs) > 1 for x in a.taps):
        tensors["row_classes"] = _row_classes(build, a)
    a_panel_bytes = 0
    if microkernel.groups:
        a_panel_bytes = microkernel.groups * b.tap_steps * A_STEP_BYTES
        tensors["a"] = tensors["a"].slice(rank - 2, 0, 1)
        tensors = {name: _groups_as_columns(tensor) for name, tensor in tensors.items()}
    summation = _summation(build, a, b, largest_product, a_panel_bytes)
    space = Space.of(tensors["dst"].md.dims, tensors)
    return multiply(build.machine, space, finish, microkernel, summation, compensation_pitch)


def along(dim: int, rank: int, values: Array) -> Expr:
    """A table of integers that varies along just this dim."""
    shape = [-1 if d == dim else 1 for d in range(rank)]
    return load(table(values.astype(np.int32).reshape(shape)))


def _row_classes(build: Builder[Any], a: Rows) -> Tensor:
    """The class of each pixel of an image. Its lowest digit is the class along the last dim."""
    number, rank = integer(0), a.tensor.md.rank
    dims = [1] * rank
    for dim, taps in enumerate(a.taps, 1):
        if (count := len(taps.classes.outputs)) > 1:
            digits = np.arange(count, dtype=np.int32).repeat(taps.classes.outputs)
            number, dims[dim] = number * integer(count) + along(dim, rank, digits), len(digits)
    return build.packed(number, Memory.dense(tuple(dims), DType.s32))


def _groups_as_columns(tensor: Tensor) -> Tensor:
    """[..., G, OC/G] as [..., OC]."""
    *dims, groups, columns = tensor.md.dims
    *strides, group_stride, column_stride = tensor.md.strides
    assert groups == 1 or columns == 1 or group_stride == columns * column_stride
    return tensor.restrided((*dims, groups * columns), (*strides, column_stride or group_stride))


def _summation(
    build: Builder[Any], a: Rows, b: Panels, largest_product: int, a_panel_bytes: int
) -> Summation:
    """K for one launch. It starts as one tap's channels, and gains the dims from the inside out."""
    panel_steps = math.prod(b.kernel) * b.tap_steps
    k = Summation.plain(b.tap_steps, panel_steps, largest_product, a_panel_bytes)
    # Vectors that run along K step back at the end of a segment, so it may not be cut short.
    may_trim = b.microkernel.nr % build.isa.lanes == 0
    may_merge = not b.microkernel.groups
    for dim, taps in reversed(list(enumerate(a.taps))):
        count, b_steps_per_index = len(taps.indices), panel_steps // math.prod(b.kernel[: dim + 1])
        k = replace(k, b_starts=k.b_starts + taps.indices.start * b_steps_per_index)
        b_steps = taps.indices.step * b_steps_per_index
        first, stop = np.array([[0], [count]]) if a.is_padded else taps.classes[:2]
        skips = bool((stop - first < count).any())
        # Taps that lie side by side in both are one run: a 3-channel stem has 7 of 21, not 49 of 3.
        are_adjacent = taps.a_bytes == A_STEP_BYTES * k.run_steps and b_steps == k.run_steps
        if may_merge and (count == 1 or are_adjacent) and (may_trim or not skips):
            k, may_merge = k.lengthened(count, first, stop), not skips
        else:
            entries = len(first) * count * k.firsts.size
            build.machine.budget.check_room(entries * _PLANNING_BYTES_PER_TAP, "its taps")
            k, may_merge = k.repeated(count, taps.a_bytes, b_steps, first, stop), False
    return k
