import itertools
from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.axes import with_size
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.split import SplitSpec


def infer(spec: SplitSpec, args: Signature) -> SplitSpec:
    src = args.source("src", spec.src)
    axis = checked_axis(spec.axis, src.rank)
    extent = src.dims[axis]
    count = spec.sections or len(spec.sizes or spec.indices or ())
    args.limits.check("max_arguments", count, "pieces", "sections" if spec.sections else "sizes")
    if spec.sections and extent % spec.sections:
        message = f"{spec.sections} sections do not divide the axis of {extent}; give sizes instead"
        raise InvalidArgument(message, field="sections")
    if spec.sizes is not None and (sum(spec.sizes) != extent or not spec.sizes):
        message = (
            f"sizes add up to {sum(spec.sizes)} but axis {axis} has {extent}; make them cover it"
        )
        raise InvalidArgument(message, field="sizes")
    cuts = pieces(spec, extent)
    if spec.dsts and len(spec.dsts) != len(cuts):
        message = f"there are {len(spec.dsts)} dsts for {len(cuts)} pieces; give one for each"
        raise InvalidArgument(message, field="dsts")
    for index, piece in enumerate(cuts):
        dims = with_size(src.dims, axis, len(piece))
        md = spec.dsts[index] if spec.dsts else None
        args.result(f"dst.{index}", md, dims, src.dtype, f"dsts.{index}")
    sizes = tuple(map(len, cuts))
    # Only indices that go backwards, and so repeat elements, cannot be said as sizes.
    cut = (
        {"sizes": sizes} if sum(sizes) == extent else {"indices": tuple(p.start for p in cuts[1:])}
    )
    return spec.model_copy(
        update={"axis": axis, "sizes": None, "indices": None, "sections": None} | cut
    )


def pieces(spec: SplitSpec, extent: int) -> list[range]:
    sizes = [extent // spec.sections] * spec.sections if spec.sections else spec.sizes
    cuts = spec.indices if sizes is None else list(itertools.accumulate(sizes))[:-1]
    return [range(extent)[low:high] for low, high in itertools.pairwise([0, *(cuts or ()), None])]


def plan(build: Builder[SplitSpec]) -> None:
    spec, src, quantized = build.spec, build["src"], {"src": "src"}
    cuts = dict(zip(build.problem.outputs, pieces(spec, src.md.dims[spec.axis]), strict=True))
    if build.problem.is_wide:  # a reorder would choose its precision by its own two dtypes
        for name, cut in cuts.items():
            piece = partial(
                Tensor.slice_unless_broadcast, axis=spec.axis, start=cut.start, count=len(cut)
            )
            build.write(build.chain.source("src").map_tensors(piece), name)
        return
    if any(build.problem.varies_along(f, "src", spec.axis) for f in ("scales", "zero_points")):
        src, quantized = build.dequantized("src"), {}  # a piece would need a slice of the scales
    parts = {name: src.slice(spec.axis, cut.start, len(cut)) for name, cut in cuts.items()}
    build.check_room_for_copies((part, build[name]) for name, part in parts.items())
    for name, part in parts.items():
        build.reorder(part, build[name], {**quantized, "dst": name})


def reference(problem: Problem[SplitSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    axis = problem.spec.axis
    cuts = pieces(problem.spec, problem["src"].dims[axis])
    src = Estimate.of_operand(problem, "src", x)
    src = src.as_floats() if problem.is_quantized("src") else src
    return {
        name: src.rearranged(partial(np.take, indices=np.array(piece, int), axis=axis))
        for name, piece in zip(problem.outputs, cuts, strict=True)
    }


def summarize(problem: Problem[SplitSpec]) -> Summary:
    labels = {"src": "src"} | dict.fromkeys(problem.outputs, "dst")
    shape = format_dims(problem["src"].dims)
    return Summary(shape, labels, f"axis:{problem.spec.axis}", "undef", has_line=False)


KIND = Kind(infer, {"jit": plan}, reference, summarize)
