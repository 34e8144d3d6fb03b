import math
from collections.abc import Mapping

import numpy as np

from primd.engine.ir.expression import load
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_image, weighted_arguments
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined, Kind
from primd.engine.ops.lowering.factors import Factors
from primd.engine.ops.lowering.matrices import Matrices
from primd.engine.reference.estimate import Estimate, sum_of_products
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.inner_product import InnerProductSpec


def infer(spec: InnerProductSpec, args: Signature) -> InnerProductSpec:
    src, weights = args.source("src", spec.src), args.source("weights", spec.weights)
    if src.rank < 2 or src.dims[1:] != weights.dims[1:]:
        raise InvalidArgument(
            f"src {list(src.dims)} and weights {list(weights.dims)} must be [N, IC, ...] and "
            "[OC, IC, ...], alike after the first dim; dims are logical, whatever the tag",
            field="src.dims" if src.rank < 2 else "weights.dims",
        )
    args.bias(spec.bias, weights.dims[0])
    dims = (src.dims[0], weights.dims[0])
    args.result("dst", spec.dst, dims, src.dtype.default_product_dtype)
    return spec


class _Flattened(Matrices):
    """[N, IC, H, W] as [N, K], with K in the weights' memory order so that they need no copy."""

    def __init__(self, build: Builder[InnerProductSpec]) -> None:
        md = build["weights"].md
        summed = range(1, md.rank)
        super().__init__(build, Factors(build, summed, summed))
        self._inner, self.depth = md.dims[1:], math.prod(md.dims[1:])
        self._order = [dim for dim in md.order if dim in summed]

    def as_src(self, tensor: Tensor) -> Tensor:
        if math.prod(tensor.md.dims[1:]) == 1 or self.depth == 0:
            return tensor.restrided((tensor.md.dims[0], 1), (tensor.md.strides[0], 0))
        dims = (tensor.md.dims[0], *self._inner)
        if len(Space.of(dims, {"x": tensor}).mergeable_axes(self._order)) > 1:
            dense = Memory.dense(dims, tensor.md.dtype, Tag((0, *self._order)))
            tensor = self.build.packed(load(tensor), dense)
        innermost = next(dim for dim in reversed(self._order) if dims[dim] != 1)
        return tensor.restrided(
            (dims[0], self.depth), (tensor.md.strides[0], tensor.md.strides[innermost])
        )

    def as_weights(self, tensor: Tensor) -> Tensor:
        return self.as_src(tensor).permuted(1, 0)

    def as_bias(self, tensor: Tensor) -> Tensor:
        return tensor.expanded(0)


def plan_narrow(build: Builder[InnerProductSpec]) -> None:
    if build["weights"].md.rank > 2:
        raise Declined
    _Flattened(build).multiply_narrow(1, 0)


def plan_unpacked(build: Builder[InnerProductSpec]) -> None:
    matrices = _Flattened(build)
    matrices.multiply_unpacked(1, matrices.depth)


def plan_packed(build: Builder[InnerProductSpec]) -> None:
    matrices = _Flattened(build)
    matrices.multiply_packed(matrices.depth)


def reference(problem: Problem[InnerProductSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    summed = list(range(1, problem["src"].rank))

    def product(src: Array, weights: Array) -> Array:
        return np.tensordot(src, weights, (summed, summed))

    return {"dst": sum_of_products(problem, product, x["src"], x["weights"], x.get("bias"))}


def summarize(problem: Problem[InnerProductSpec]) -> Summary:
    labels = weighted_arguments(problem)
    return Summary(f"{format_image(problem['src'].dims)}oc{problem['dst'].dims[1]}", labels)


KIND = Kind(
    infer,
    {
        "jit_f64": lambda build: _Flattened(build).multiply_in_f64(),
        "jit_narrow": plan_narrow,
        "jit_gemv": plan_unpacked,
        "jit": plan_packed,
    },
    reference,
    summarize,
    lambda problem: 2 * math.prod(problem["src"].dims[1:]),
)
