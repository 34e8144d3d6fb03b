"""A convolution in f64, which no microkernel multiplies: a reduction over its windows."""

from primd.engine.ir.expression import integer, load
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.tags import Tag
from primd.engine.ops.builder import Builder
from primd.engine.ops.convolution.epilogue import factors_of, finish_of
from primd.engine.ops.convolution.shape_rules import by_group, windows
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.borders import bordered, spread, with_taps
from primd.engine.ops.lowering.reductions import fold_into
from primd.schemas.ops.convolution import ConvolutionSpec


def plan(build: Builder[ConvolutionSpec]) -> None:
    if build.problem.floats != DType.f64:
        raise Declined
    factors, along, groups = factors_of(build), windows(build.problem), build.spec.groups
    finish, outputs, spatial = finish_of(build, factors), build["dst"].md.dims[2:], len(along)
    if not build["src"].md.count:
        build.stream(build["dst"], finish.with_result(integer(0)))
        return
    by_groups = factors.weights.map_tensors(lambda x: by_group(build.problem, build.unblocked(x)))
    channels_last = Tag((0, 1, *range(3, spatial + 3), 2))
    weights = build.packed(by_groups, build.dense(by_groups.tensors[0].md.dims, channels_last))
    if build.spec.kind == "convolution":
        image = bordered(build, factors.src, along, outputs)
    else:  # zeros go between the pixels, and the taps run backwards
        places = [(w.reach - 1 - w.before, w.stride) for w in along]
        extents = [n + w.reach - 1 for w, n in zip(along, outputs, strict=True)]
        image = spread(build, factors.src, places, extents)
        along = [w._replace(stride=1) for w in along]
        for dim in range(3, spatial + 3):
            weights = weights.reversed(dim)
        weights = build.packed(load(weights), build.dense(weights.md.dims, channels_last))

    # The space is [N, G, OC/G, IC/G, outputs..., taps...].
    def as_output(tensor: Tensor) -> Tensor:
        return tensor.split_axis(1, groups).expanded(3).expanded(4 + spatial, spatial)

    taps = with_taps(image, along, outputs).split_axis(1, groups).expanded(2)
    products = load(taps) * load(weights.expanded(3, spatial).expanded(0))
    dims = (*taps.md.dims[:2], weights.md.dims[1], *taps.md.dims[3:])
    with build.unblocked_output() as dst:
        summed = [3, *range(4 + spatial, len(dims))]
        finish = finish.map_tensors(as_output)
        fold_into(build, as_output(dst), products, dims, summed, finish=finish)
