"""Plans for dst[..., M, N] = src[..., M, K] @ weights[..., K, N]."""

import math
from typing import Any

from primd.engine.cpu.kernels.gemm.gemv import gemv_launch
from primd.engine.cpu.kernels.gemm.summation import MAX_F32_PASSES, segment_depth
from primd.engine.cpu.microkernels.microkernel import Microkernel
from primd.engine.cpu.microkernels.registry import microkernel_for
from primd.engine.ir.expression import Expr, integer
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType, ceil_div, round_up
from primd.engine.layout.memory import Memory
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.compensation import Multiplier
from primd.engine.ops.lowering.factors import Factors
from primd.engine.ops.lowering.narrow_panels import NarrowPanels
from primd.engine.ops.lowering.operands import Panels, Rows
from primd.engine.ops.lowering.reductions import fold_into

_FEW_ROWS = 3  # above this, packing the weights pays for itself within the call


class Matrices:
    """The `as_` methods view an argument as matrices of dst's rank. A matmul's already are."""

    def __init__(self, build: Builder[Any], factors: Factors) -> None:
        self.build, self.factors = build, factors

    def as_src(self, tensor: Tensor) -> Tensor:
        return tensor

    def as_weights(self, tensor: Tensor) -> Tensor:
        return tensor

    def as_bias(self, tensor: Tensor) -> Tensor:
        return tensor

    def multiply_in_f64(self) -> None:
        """No microkernel multiplies f64, so this is a reduction."""
        build, dims = self.build, self.build["dst"].md.dims
        if build.problem.floats != DType.f64:
            raise Declined
        if not build["src"].md.count:
            build.stream(build["dst"], self._finish().with_result(integer(0)))
            return
        k_axis = len(dims) - 1  # of the space [..., M, K, N]
        a = self.factors.src.map_tensors(lambda x: self._as_a(x).expanded(k_axis + 1))
        b = self.factors.weights.map_tensors(
            lambda x: self.as_weights(build.unblocked(x)).expanded(k_axis - 1)
        )
        space = (*dims[:-1], a.tensors[0].md.dims[k_axis], dims[-1])
        finish = self._finish().map_tensors(lambda x: x.expanded(k_axis))
        with build.unblocked_output() as dst:
            fold_into(build, dst.expanded(k_axis), a * b, space, [k_axis], finish=finish)

    def multiply_narrow(self, k_axis: int, n_axis: int) -> None:
        """The axes are those of the weights, which are widened in registers."""
        build = self.build
        if self.factors.is_integer:
            raise Declined
        panels = NarrowPanels(build, k_axis, n_axis)
        a = self._rows_of_a(self.factors.src.map_tensors(self._as_a))
        finish = self._finish()
        with build.unblocked_output() as dst:
            build.add(panels.multiply(a, dst, finish))

    def multiply_unpacked(self, batches: int, depth: int) -> None:
        """For a few rows: reads the weights where they lie."""
        build, factors, dims = self.build, self.factors, self.build["dst"].md.dims
        rows, rank = math.prod(dims[:-1]) // batches, len(dims)
        if depth == 0:
            raise Declined("there is nothing to multiply")
        if factors.is_integer:
            raise Declined("8-bit products are exact only on packed weights")
        if build["weights"].buffer.is_constant:
            raise Declined("bound weights are packed once")
        if rows > _FEW_ROWS:
            raise Declined(
                f"{rows} rows share the weights; packing those pays from {_FEW_ROWS + 1}"
            )
        microkernel = self._microkernel(depth)
        pass_depth = segment_depth(depth, microkernel)
        if microkernel.nr % build.isa.lanes or ceil_div(depth, pass_depth) > MAX_F32_PASSES:
            raise Declined("more rows would be summed in another order, and so get other bits")
        a = self._rows_of_a(factors.src.map_tensors(self._as_a))
        b = factors.weights.map_tensors(
            lambda t: self.as_weights(build.unblocked(t)).expanded(rank - 2)
        )
        finish = self._finish().map_tensors(lambda t: t.expanded(rank - 1))
        with build.unblocked_output() as dst:
            a, dst = a.expanded(rank), dst.expanded(rank - 1)
            build.add(gemv_launch(build.machine, a, b, dst, finish, pass_depth))

    def multiply_packed(self, depth: int) -> None:
        build, factors, rank = self.build, self.factors, self.build["dst"].md.rank
        if depth == 0:
            build.stream(build["dst"], self._finish().with_result(integer(0)))
            return
        factors.check_zero_points()

        def as_b(tensor: Tensor) -> Tensor:
            return self._as_n_by_k(build.unblocked(tensor)).expanded(rank - 2)

        a, b = Rows(self._rows_of_a(factors.a.map_tensors(self._as_a))), factors.b.map_tensors(as_b)
        panels = Panels.of(build, b, b.tensors[0].md.dims, rank - 1, self._microkernel(depth))
        multiplier = Multiplier(
            build, a, factors.a_offset.map_tensors(self._as_a), factors.largest_gemm_term
        )
        finish = self._finish()
        with build.unblocked_output() as dst:
            multiplier.multiply(panels, factors.b_offset.map_tensors(as_b), dst, finish)

    def _microkernel(self, depth: int) -> Microkernel:
        product, columns = self.factors.product, self.build["dst"].md.dims[-1]
        return microkernel_for(
            self.build.isa, product, columns, ceil_div(depth, product.k_per_step)
        )

    def _finish(self) -> Expr:
        return self.factors.finish(self.as_src, self.as_weights, self.as_bias)

    def _as_a(self, tensor: Tensor) -> Tensor:
        return self.as_src(self.build.unblocked(tensor))

    def _as_n_by_k(self, tensor: Tensor) -> Tensor:
        matrix = self.as_weights(tensor)
        rank = matrix.md.rank
        return matrix.permuted(*range(rank - 2), rank - 1, rank - 2)

    def _rows_of_a(self, src: Expr) -> Tensor:
        """src as the microkernel reads it: padded to full steps, and contiguous along K."""
        product, md = self.factors.product, src.tensors[0].md
        padded = round_up(md.dims[-1], product.k_per_step)
        needs_no_conversion = src.is_load and md.dtype == product.a and padded == md.dims[-1]
        if needs_no_conversion and (padded == 1 or md.strides[-1] == 1):
            return src.tensors[0]
        rows = Memory.dense((*md.dims[:-1], padded), product.a).slice(md.rank - 1, 0, md.dims[-1])
        return self.build.packed(src, rows)
