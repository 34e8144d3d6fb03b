import math
from collections.abc import Mapping

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary, format_dims, weighted_arguments
from primd.engine.layout.broadcast import broadcast_together, mask_of_dims
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.ops.lowering.factors import Factors
from primd.engine.ops.lowering.matrices import Matrices
from primd.engine.reference.estimate import Estimate, sum_of_products
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.matmul import MatmulSpec


def infer(spec: MatmulSpec, args: Signature) -> MatmulSpec:
    src, weights = args.source("src", spec.src), args.source("weights", spec.weights)
    for name, md, example in (
        ("src", src, [1, src.count]),
        ("weights", weights, [weights.count, 1]),
    ):
        if md.rank < 2:
            message = (
                f"{name} {list(md.dims)} is not a matrix; give 2 or more dims, as in {example}"
            )
            raise InvalidArgument(message, field=f"{name}.dims")
    if src.dims[-1] != weights.dims[-2]:
        raise InvalidArgument(
            f"src {list(src.dims)} has K = {src.dims[-1]} but weights {list(weights.dims)} have "
            f'K = {weights.dims[-2]}; weights\' dims are [..., K, N], and a tag such as "ba" '
            "says that they are stored transposed",
            field="weights.dims",
        )
    batch = broadcast_together({"src": src.dims[:-2], "weights": weights.dims[:-2]}, "batch dims ")
    dims = (*batch, src.dims[-2], weights.dims[-1])
    args.align("src", len(dims))
    args.align("weights", len(dims))
    if args.has("bias", spec.bias):
        args.source("bias", spec.bias)
        args.broadcast("bias", dims)
    args.result("dst", spec.dst, dims, src.dtype.default_product_dtype)
    return spec


def _matrices(build: Builder[MatmulSpec]) -> Matrices:
    rank = build["dst"].md.rank
    return Matrices(build, Factors(build, [rank - 1], [rank - 2]))


def plan_narrow(build: Builder[MatmulSpec]) -> None:
    rank = build["dst"].md.rank
    _matrices(build).multiply_narrow(rank - 2, rank - 1)


def plan_unpacked(build: Builder[MatmulSpec]) -> None:
    *batch, depth, _ = build["weights"].md.dims
    _matrices(build).multiply_unpacked(math.prod(batch), depth)


def plan_packed(build: Builder[MatmulSpec]) -> None:
    _matrices(build).multiply_packed(build["src"].md.dims[-1])


def reference(problem: Problem[MatmulSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    return {"dst": sum_of_products(problem, np.matmul, x["src"], x["weights"], x.get("bias"))}


def summarize(problem: Problem[MatmulSpec]) -> Summary:
    bias = problem.inputs.get("bias")
    return Summary(
        f"{format_dims(problem['src'].dims)}:{format_dims(problem['weights'].dims)}",
        weighted_arguments(problem),
        propagation="undef",
        suffixes={"bias": f"_mask{mask_of_dims(bias.dims)}"} if bias else {},
    )


KIND = Kind(
    infer,
    {
        "jit_f64": lambda build: _matrices(build).multiply_in_f64(),
        "jit_narrow": plan_narrow,
        "jit_gemv": plan_unpacked,
        "jit": plan_packed,
    },
    reference,
    summarize,
    lambda problem: 2 * problem["src"].dims[-1],
)
