"""A stack's weights as the gemm kernel takes them, and products with them."""

import math
from typing import NamedTuple

from primd.engine.cpu.kernels.bounds import check_bounds
from primd.engine.cpu.microkernels.products import Product
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.ir.expression import INTEGER_RESULT, RESULT, Expr, apply, load, scalar
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, ceil_div, round_up
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.lowering.factors import MAX_ZERO_POINT
from primd.engine.ops.lowering.operands import Panels, Rows, gemm_launch
from primd.engine.ops.rnn.shape_rules import MATRICES
from primd.engine.ops.rnn.steps import Finish, Steps
from primd.schemas.errors import Unsupported
from primd.schemas.ops.rnn import RnnSpec


class Matrix(NamedTuple):
    panels: Panels
    product: Expr  # the kernel's sum, with any scales applied


class Weights:
    """With an 8-bit src_layer, the other factor of every product is quantized as that is."""

    def __init__(self, build: Builder[RnnSpec]) -> None:
        self._build, self._dtype = build, build["src_layer"].md.dtype
        self._scale, self._zero_point = (
            build.chain.parameter(field, "src_layer") for field in ("scales", "zero_points")
        )
        self._matrices = {name: self._flat(name) for name in MATRICES if name in build.tensors}
        zero_point = build.tensors.get("zero_points.src_layer")
        if self._dtype.is_integer and zero_point and zero_point.md.dtype == DType.s32:
            fault = build.fault(_large_zero_point)
            build.add(check_bounds(build.machine, zero_point, MAX_ZERO_POINT, fault))

    def matrix(
        self,
        name: str,
        place: tuple[int, int],
        columns: range | None = None,
        *,
        transposed: bool = False,
    ) -> Matrix:
        """The packed matrix of one layer and direction, or some of its columns."""

        def part(tensor: Tensor) -> Tensor:
            tensor = tensor.slice(0, place[0], 1).slice(1, place[1], 1)
            tensor = tensor.slice(3, columns.start, len(columns)) if columns else tensor
            return tensor.restrided(tensor.md.dims[1:], tensor.md.strides[1:])

        build, (matrices, scales) = self._build, self._matrices[name]
        b = part(matrices) if transposed else part(matrices).permuted(0, 2, 1)
        _, width, depth = b.md.dims
        product = Product(DType.s16 if self._dtype.is_integer else DType.f32, b.md.dtype)
        microkernel = microkernel_for(
            build.isa, product, width, ceil_div(depth, product.k_per_step)
        )
        b = b.expanded(0)
        panels = Panels.of(build, load(b), b.md.dims, 2, microkernel)
        return Matrix(panels, INTEGER_RESULT * load(part(scales)) if scales else RESULT)

    def multiply(
        self, steps: Steps, dst: Tensor, a: Expr, b: Matrix, finish: Finish = lambda x: x
    ) -> None:
        """dst = finish(a @ b), for the current step."""
        rows = Rows(self._factor(a.map_tensors(steps.now)))
        expr, largest = finish(b.product).map_tensors(steps.now), (255 + MAX_ZERO_POINT) * 128
        self._build.add(gemm_launch(self._build, rows, b.panels, steps.now(dst), expr, largest))

    def _factor(self, a: Expr) -> Tensor:
        """`a` as the microkernel reads it: contiguous f32, or s16 less its zero point."""
        md = a.tensors[0].md
        if not self._dtype.is_integer:
            is_ready = a.is_load and md.dtype == DType.f32 and md.strides[2] == 1
            return a.tensors[0] if is_ready else self._build.packed(a, Memory.dense(md.dims))
        zero_point = self._zero_point or scalar(0)
        rounded = apply("round", a / self._scale if self._scale else a)
        centered = apply("clip", rounded + zero_point, *self._dtype.limits) - zero_point
        pairs = Memory.dense((*md.dims[:2], round_up(md.dims[2], 2)), DType.s16)
        return self._build.packed(centered, pairs.slice(2, 0, md.dims[2]))

    def _flat(self, name: str) -> tuple[Tensor, Tensor | None]:
        """[L, D, K, columns], and for integers the scales of the products, [L, D, 1, columns]."""
        build, tensor, md = self._build, self._build[name], self._build[name].md
        dims, scales = (*md.dims[:3], math.prod(md.dims[3:])), None
        if self._dtype.is_integer:
            scale = build.chain.parameter("scales", name) or scalar(1)
            if self._scale:
                scale *= self._scale.map_tensors(lambda x: x.expanded(0, md.rank - 3))
            scales = build.packed(scale, Memory.dense((*md.dims[:2], 1, *md.dims[3:])))
            scales = scales.reshaped((*dims[:2], 1, dims[3]))
        elif md.dtype.is_integer or build.problem.is_quantized(name):
            tensor = build.packed(build.chain.source(name), Memory.dense(md.dims))
        md = tensor.md
        if md.is_blocked or (
            md.dims[3] not in (1, dims[3]) and md.strides[3] != md.dims[4] * md.strides[4]
        ):
            tensor = build.packed(load(tensor), Memory.dense(md.dims, md.dtype))
        strides = tensor.md.strides
        return tensor.restrided(dims, (*strides[:3], strides[-1] or strides[3])), scales


def _large_zero_point(found: int) -> Unsupported:
    message = f"zero_points.src_layer holds {found}; use one within +-{MAX_ZERO_POINT}"
    return Unsupported(message, field="zero_points.src_layer")
