"""Plans for dst[..., M, N] = src[..., M, K] @ weights[..., K, N]."""

import math
from typing import Any

from engine.core.dtypes import DType
from engine.core.memory import Memory
from engine.core.plan import Constant, Tensor
from engine.core.space import Space
from engine.core.tags import Tag
from engine.injectors.expression import RESULT, Expr, scalar
from engine.kernels.blocking import Depth, multiply
from engine.kernels.gemv import multiply_in_place
from engine.kernels.tile import Product
from engine.primitives.builder import Builder
from engine.primitives.kind import Declined

_FEW_ROWS = 3  # above this, packing the weights pays for itself within the call


class Matrices:
    def __init__(self, build: Builder[Any], bias: Expr | None) -> None:
        self._build, self._bias = build, bias
        *self._batch, self._depth, self._columns = build["weights"].md.dims

    def multiply_in_place(self) -> None:
        build, weights = self._build, self._build["weights"]
        rows = build["dst"].md.count // (math.prod(self._batch) * self._columns)
        if self._depth == 0:
            raise Declined("there is nothing to multiply")
        if isinstance(weights.buffer, Constant) and self._columns > 1:
            raise Declined("bound weights are packed once")
        if rows > _FEW_ROWS and self._columns > 1:
            raise Declined(f"{rows} rows share the weights; more than {_FEW_ROWS} repay packing")
        if weights.md.is_blocked or build.problem.is_quantized("weights"):
            raise Declined("blocked or quantized weights must be packed")
        src = build["src"]
        a = build.real("src") if src.md.is_blocked or build.problem.is_quantized("src") else src
        expr = self._finished(RESULT).over(build.unblocked)
        with build.unblocked_output() as dst:
            rank = dst.md.rank
            tensors = {
                name: t.expanded(rank) for name, t in {"dst": dst, **expr.named_tensors()}.items()
            }
            b = weights.permuted(*range(rank - 2), rank - 1, rank - 2)
            tensors |= {"a": a.expanded(rank - 1), "b": b.expanded(rank - 2)}
            if self._columns == 1:  # the rows of src then take the place of the weights' columns
                order = (*range(rank - 2), rank - 1, rank - 2, rank)
                tensors = {name: t.permuted(*order) for name, t in tensors.items()}
                tensors["a"], tensors["b"] = tensors["b"], tensors["a"]
            space = Space.of((*tensors["dst"].md.dims[:-1], self._depth), tensors)
            build.add(multiply_in_place(build.machine, space, expr))

    def multiply_packed(self) -> None:
        build = self._build
        if self._depth == 0:
            build.stream(build["dst"], self._finished(scalar(0)))
            return
        a, b = self._rows(), self._panels()
        expr = self._finished(RESULT).over(build.unblocked)
        with build.unblocked_output() as dst:
            dims = dst.md.dims
            batch_strides = [b.md.distance(dim, 1) for dim in range(len(self._batch))]
            tensors = {
                "a": a.restrided((*a.md.dims[:-1], 1), a.md.strides),
                "b": b.restrided(
                    (*self._batch, 1, b.md.padded[-1]), (*batch_strides, 0, self._depth)
                ),
                "dst": dst,
                **expr.named_tensors(),
            }
            depth = Depth([(0, 0)], self._depth, self._depth)
            product = Product(b.md.dtype)
            build.add(multiply(build.machine, Space.of(dims, tensors), expr, product, depth))

    def _finished(self, product: Expr) -> Expr:
        return self._build.chain.finish(product + self._bias if self._bias else product)

    def _rows(self) -> Tensor:
        """src as the tile reads it: f32, and contiguous along K."""
        build, md = self._build, self._build["src"].md
        if md.is_blocked or md.dtype != DType.f32 or build.problem.is_quantized("src"):
            return build.real("src")
        if self._depth > 1 and md.strides[-1] != 1:
            return build.packed(build.chain.source("src"), Memory.dense(md.dims))
        return build["src"]

    def _panels(self) -> Tensor:
        build, md = self._build, self._build["weights"].md
        stays_narrow = not (md.dtype.is_integer or build.problem.is_quantized("weights"))
        k, n = md.rank - 2, md.rank - 1
        tag = Tag((*range(k), n, k), ((n, build.isa.panel),))
        packed = Memory.dense(md.dims, md.dtype if stays_narrow else DType.f32, tag)
        return build.packed(build.chain.source("weights"), packed)
