"""Plans for dst[..., M, N] = src[..., M, K] @ weights[..., K, N]."""

import math
from typing import Any

from primd.engine.cpu.kernels.blocking import multiply
from primd.engine.cpu.kernels.folds import Fold
from primd.engine.cpu.kernels.reduce import reduce
from primd.engine.cpu.kernels.summation import Summation
from primd.engine.ir.expression import Expr, integer
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import round_up
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.factors import Factors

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

    def multiply_unpacked(self, batches: int, depth: int) -> None:
        """For a few rows, or one column: a reduction that reads the weights where they lie."""
        build, dims = self.build, self.build["dst"].md.dims
        rows = math.prod(dims[:-1]) // batches
        if depth == 0:
            raise Declined("there is nothing to multiply")
        if self.factors.is_integer:
            raise Declined("8-bit products are exact only on packed weights")
        if build["weights"].buffer.is_constant and dims[-1] > 1:
            raise Declined("bound weights are packed once")
        if rows > _FEW_ROWS and dims[-1] > 1:
            raise Declined(f"{rows} rows share the weights; more than {_FEW_ROWS} repay packing")
        rank = len(dims)
        a = self.factors.src.map_tensors(
            lambda t: self.as_src(build.unblocked(t)).expanded(rank - 1)
        )
        b = self.factors.weights.map_tensors(
            lambda t: self._as_n_by_k(build.unblocked(t)).expanded(rank - 2)
        )
        finish = self._finish().map_tensors(lambda t: t.expanded(rank))
        with build.unblocked_output() as dst:
            mnk, sums = (*dims, depth), dst.expanded(rank)
            build.add(*reduce(build.machine, b * a, mnk, [rank], Fold.sum, sums, finish))

    def multiply_packed(self, depth: int) -> None:
        build, factors, rank = self.build, self.factors, self.build["dst"].md.rank
        if depth == 0:
            build.stream(build["dst"], self._finish().with_result(integer(0)))
            return
        factors.check_zero_points()
        a = self._rows_of_a(factors.src.map_tensors(lambda t: self.as_src(build.unblocked(t))))
        b, steps = factors.pack_weights(self._as_n_by_k, n_axis=rank - 2)
        finish = self._finish()
        with build.unblocked_output() as dst:
            tensors = {"a": a.slice(rank - 1, 0, 1), "b": b.expanded(rank - 2), "dst": dst}
            space = Space.of(dst.md.dims, tensors | finish.named_tensors())
            summation = Summation.contiguous(steps, factors.largest_product)
            build.add(multiply(build.machine, space, finish, factors.microkernel, summation))

    def _finish(self) -> Expr:
        return self.factors.finish(self.as_src, self.as_weights, self.as_bias)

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
