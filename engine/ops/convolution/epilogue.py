"""A convolution's factors, and where their scales and its bias fall in dst."""

from primd.engine.ir.expression import Expr, load
from primd.engine.layout.buffers import Tensor
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution.shape_rules import by_group
from primd.engine.ops.lowering.factors import Factors
from primd.schemas.ops.convolution import ConvolutionSpec


def factors_of(build: Builder[ConvolutionSpec], may_compensate: bool = True) -> Factors:
    rank, weights_rank = build["src"].md.rank, build["weights"].md.rank
    weights_axes = range(weights_rank - rank + 1, weights_rank)
    return Factors(
        build, range(1, rank), weights_axes, has_taps=True, may_compensate=may_compensate
    )


def finish_of(build: Builder[ConvolutionSpec], factors: Factors) -> Expr:
    """The expression from a sum to dst, with the scales and the bias along dst's channels."""
    rank, groups = build["dst"].md.rank, build.spec.groups

    def along_channels(tensor: Tensor) -> Tensor:
        return tensor.expanded(1, rank - 2).expanded(0)

    def of_weights(scale: Tensor) -> Tensor:
        channels = build["dst"].md.dims[1]
        if scale.md.count not in (1, channels):  # by group alone, or by channel within a group
            scale = by_group(build.problem, scale)
            per_channel = build.dense((groups, channels // groups, *scale.md.dims[2:]))
            scale = build.packed(load(scale), per_channel)
        return along_channels(scale.reshaped((scale.md.count,)))

    return factors.finish(lambda scale: scale, of_weights, along_channels)
