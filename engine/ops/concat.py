import itertools
from collections.abc import Mapping
from functools import partial

import numpy as np

from primd.engine.ir.expression import RESULT
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature, checked_axis
from primd.engine.ir.verbose import Summary, format_dims
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate, Integers
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.concat import ConcatSpec


def infer(spec: ConcatSpec, args: Signature) -> ConcatSpec:
    sources = args.sources(spec.srcs)
    first = sources[0].dims
    axis = checked_axis(spec.axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    for index, md in enumerate(sources):
        if md.rank != len(first) or (md.dims[:axis], md.dims[axis + 1 :]) != (before, after):
            raise InvalidArgument(
                f"srcs.{index} has dims {list(md.dims)} but srcs.0 has {list(first)}; "
                f"they may differ only along axis {axis}",
                field=f"srcs.{index}",
            )
    dims = (*before, sum(md.dims[axis] for md in sources), *after)
    args.result("dst", spec.dst, dims, sources[0].dtype)
    return spec.model_copy(update={"axis": axis})


def plan(build: Builder[ConcatSpec]) -> None:
    axis, names = build.spec.axis, build.problem.sources
    counts = [build[name].md.dims[axis] for name in names]
    spans = list(zip(itertools.accumulate(counts, initial=0), counts, strict=False))
    pieces = [build["dst"].slice(axis, *span) for span in spans]
    build.check_room_for_copies(zip((build[name] for name in names), pieces, strict=True))
    for name, (start, count), piece in zip(names, spans, pieces, strict=True):
        if build.spec.post_ops or build.problem.is_quantized("dst") or build.problem.is_wide:
            # A reorder's own post-ops could not be given a slice of the scales.
            part = partial(Tensor.slice_unless_broadcast, axis=axis, start=start, count=count)
            chain = build.chain.finish(RESULT).map_tensors(part)
            build.stream(piece, chain.with_result(build.chain.source(name)))
        else:
            build.reorder(build[name], piece, {"src": name})


def reference(problem: Problem[ConcatSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    pieces = [Estimate.of_operand(problem, name, x) for name in problem.sources]
    are_integers = all(isinstance(piece, Integers) for piece in pieces)
    if not are_integers and (problem.spec.post_ops or problem.is_quantized("dst")):
        pieces = [piece.as_floats() for piece in pieces]
    value, error = (np.concatenate(part, problem.spec.axis) for part in zip(*pieces, strict=True))
    return {"dst": Integers(value, error) if are_integers else Estimate(value, error)}


def summarize(problem: Problem[ConcatSpec]) -> Summary:
    return Summary(
        ":".join(format_dims(problem[name].dims) for name in problem.sources),
        dict.fromkeys(problem.sources, "src") | {"dst": "dst"},
        f"axis:{problem.spec.axis}",
        "undef",
    )


KIND = Kind(infer, {"jit": plan}, reference, summarize)
