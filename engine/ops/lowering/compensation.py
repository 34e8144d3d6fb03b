"""Keeps 8-bit factors on the byte dot product, whatever their signs and zero points.

    sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za)

The sums leave out the taps that are in the padding. So each output belongs to a class, by the taps
that it has, and each class has its own sum(b). The gemm kernel itself makes all the sums, as
products with ones.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import INTEGER_RESULT, Expr, apply, integer, load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Dims, DType, round_up
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.factors import MAX_ZERO_POINT, Offset
from primd.engine.ops.lowering.operands import Classes, Panels, Rows, along, gemm_launch

_DIGIT = 64  # zero points that vary along K go through the dot product as two digits of this base


class Multiplier:
    """Multiplies one A by any B. Each offset is lined up as its factor is."""

    def __init__(self, build: Builder[Any], a: Rows, offset: Offset, largest_term: int) -> None:
        self._build, self._a, self._offset, self._largest_term = build, a, offset, largest_term
        depth = a.tensor.md.dims[-1] * math.prod(len(taps.indices) for taps in a.taps)
        self._sum_dtype = DType.s32 if depth * largest_term < 2**31 else DType.s64

    def multiply(self, b: Panels, b_offset: Offset, dst: Tensor, finish: Expr) -> None:
        """dst = finish((A - its offset) @ (B - its offset))."""
        result = INTEGER_RESULT
        if offset := b_offset.total:
            by_column = offset.map_tensors(partial(_leading, b.n_axis + 1))
            result -= self._on_every_column(b, by_column) * load(self._row_sums(b))
        self._multiply(b, dst, finish, result)

    def _multiply(self, b: Panels, dst: Tensor, finish: Expr, result: Expr) -> None:
        offset, compensation = self._offset.total, None
        if offset and self._varies_by_row():
            result -= offset * load(self._column_sums(b, integer(1)))
        elif offset:
            compensation = self._compensation(b, offset)
        if result is not INTEGER_RESULT:
            finish = finish.with_result(result)
        self._build.add(
            gemm_launch(self._build, self._a, b, dst, finish, self._largest_term, compensation)
        )

    def _zero_point_dims(self) -> Dims:
        zero_point = self._offset.zero_point
        return zero_point.tensors[0].md.dims if zero_point else (1,) * self._a.tensor.md.rank

    def _varies_by_row(self) -> bool:
        return not self._a.taps and max(self._zero_point_dims()[:-1]) > 1

    def _on_every_column(self, b: Panels, x: Expr) -> Expr:
        """Groups that share a panel share an axis too, so no operand may broadcast along one."""
        if not (b.microkernel.groups and x.tensors):
            return x
        return load(self._build.packed(x, Memory.dense(b.dims, DType.s32)))

    def _row_sums(self, b: Panels) -> Tensor:
        """sum(a - za), as a product with ones."""
        build, microkernel, dims = self._build, b.microkernel, b.dims
        if not microkernel.groups:  # then one column serves them all
            # But groups with their own zero points each need their own compensation.
            groups = self._zero_point_dims()[-2] if self._a.taps else 1
            dims = (*(1,) * (len(dims) - 2), groups, 1)
            microkernel = microkernel_for(build.isa, microkernel.product, 1, b.tap_steps)
        with_k = (*dims, *b.packed.md.dims[len(dims) :])
        ones = Panels.of(build, integer(1), with_k, b.n_axis, microkernel)
        by_row = (*self._a.tensor.md.dims[:-1], dims[-1])
        sums = build.temporary(Memory.dense(by_row, self._sum_dtype))
        self._multiply(ones, sums, INTEGER_RESULT, INTEGER_RESULT)
        return sums

    def _compensation(self, b: Panels, offset: Expr) -> Tensor:
        """-za * sum(b), for each class."""

        def column_sums(row: Expr) -> Expr:
            return load(self._column_sums(b, row))

        of_ones = column_sums(integer(1))
        if self._offset.zero_point and max(self._zero_point_dims()) > 1:
            positive = self._offset.zero_point + integer(MAX_ZERO_POINT)
            high = apply("round", (positive - (_DIGIT - 1) / 2) / _DIGIT)
            total = column_sums(high) * integer(_DIGIT) + column_sums(positive - high * _DIGIT)
            total += of_ones * integer(self._offset.shift - MAX_ZERO_POINT)
        else:
            total = of_ones * offset
        dims = np.broadcast_shapes(*(tensor.md.dims for tensor in total.tensors))
        return self._build.packed(integer(0) - total, Memory.dense(dims, self._sum_dtype))

    def _column_sums(self, b: Panels, row: Expr) -> Tensor:
        """`row` @ B, with a class of outputs at each index of the spatial dims."""
        taps = tuple(x.indices for x in self._a.taps)
        sums = self._sums_by_tap(replace(b, batched_taps=taps), row)
        if taps:  # each dim of them takes the place of its spatial dim
            sums = sums.reshaped((1, *map(len, taps), *b.dims[-2:]))
        for dim, x in enumerate(self._a.taps, 1):
            sums = self._sums_by_class(sums, dim, x.classes)
        return sums

    def _sums_by_tap(self, b: Panels, row: Expr) -> Tensor:
        """`row` @ B, as [taps..., batches..., N]. If `row` differs by group, so must B."""
        build, md = self._build, b.packed.md
        groups = b.dims[-2] if b.microkernel.groups else 1
        groups = max([groups, *(tensor.md.dims[-2] for tensor in row.tensors)])
        ones = (1,) * (len(b.kernel) + b.n_axis - 1)
        padded = (*ones, round_up(groups, b.microkernel.groups or 1), md.padded[-1])
        dims, dtype = (*ones, groups, md.dims[-1]), b.microkernel.product.a
        row = row.map_tensors(lambda x: x.expanded(0, len(b.kernel)))
        a = build.packed(row, Memory.dense(padded, dtype).view(dims, (0,) * len(dims)))
        return build.derived(
            ("sums by tap", b.microkernel, b.batched_taps),
            [a, b.packed],
            Memory.dense(b.columns().md.dims, self._sum_dtype),
            lambda dst: [gemm_launch(build, Rows(a), b, dst, INTEGER_RESULT, 128 * 128)],
        )

    def _sums_by_class(self, sums: Tensor, dim: int, classes: Classes) -> Tensor:
        """Along `dim`, the sum of each class's taps."""
        build, dims, rank = self._build, sums.md.dims, sums.md.rank + 1
        if dims[dim] == 1 and (classes.stops - classes.firsts).tolist() == [1]:
            return sums
        tap = along(dim + 1, rank, np.arange(dims[dim]))
        first, stop = along(dim, rank, classes.firsts), along(dim, rank, classes.stops)
        terms = load(sums.expanded(dim)) * apply("ge", tap, first) * apply("lt", tap, stop)
        by_class = (*dims[:dim], len(classes.outputs), *dims[dim + 1 :])
        both, dtype = (*by_class[: dim + 1], *dims[dim:]), self._sum_dtype

        def launches(dst: Tensor) -> list[Launch]:
            dst = dst.expanded(dim + 1)
            return reduce(
                build.machine, terms, both, [dim + 1], Fold.sum, dst, INTEGER_RESULT, dtype
            )

        return build.derived(
            "sums by class", terms.tensors, Memory.dense(by_class, dtype), launches
        )


def _leading(count: int, tensor: Tensor) -> Tensor:
    return tensor.restrided(tensor.md.dims[:count], tensor.md.strides[:count])
