import math
from collections.abc import Mapping

import numpy as np

from engine.core.dtypes import Array
from engine.core.geometry import benchdnn_shape
from engine.core.memory import Memory
from engine.core.plan import Tensor
from engine.core.problem import Problem
from engine.core.signature import Signature
from engine.core.space import Space
from engine.core.tags import Tag
from engine.core.verbose import Summary, weighted_arguments
from engine.injectors.expression import load
from engine.primitives.builder import Builder
from engine.primitives.kind import Kind
from engine.primitives.shared.factors import Factors
from engine.primitives.shared.matrices import Matrices
from engine.reference.estimate import Estimate, sum_of_products
from schemas.errors import InvalidArgument
from schemas.ops.inner_product import InnerProductSpec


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
    args.result("dst", spec.dst, dims, src.dtype.of_products)
    return spec


class _Flattened(Matrices):
    """Both factors are flattened in the order of the weights' memory, so that those never move."""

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
        if len(Space.of(dims, {"x": tensor}).runs(self._order)) > 1:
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


def plan_in_place(build: Builder[InnerProductSpec]) -> None:
    matrices = _Flattened(build)
    matrices.multiply_in_place(1, matrices.depth)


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
    return Summary(f"{benchdnn_shape(problem['src'].dims)}oc{problem['dst'].dims[1]}", labels)


KIND = Kind(
    infer,
    {"jit_gemv": plan_in_place, "jit": plan_packed},
    reference,
    summarize,
    lambda problem: 2 * math.prod(problem["src"].dims[1:]),
)
