"""Shape rules, and the two ways that grouped weights are spelled."""

from dataclasses import replace

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.layout.broadcast import mask_of_dims
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.geometry import (
    Window1d,
    canonical_options,
    require_fit,
    spatial_dims,
    windows_of,
)
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.convolution import ConvolutionSpec


def infer(spec: ConvolutionSpec, args: Signature) -> ConvolutionSpec:
    src, weights = args.source("src", spec.src), args.source("weights", spec.weights)
    extents = spatial_dims(spec.kind, src)
    groups, channels = _groups_and_channels(spec, src, weights)
    along = windows_of(spec, extents, weights.dims[-len(extents) :])
    if spec.kind == "convolution":
        require_fit(along, "src.dims")
        outputs = tuple(window.room // window.stride + 1 for window in along)
        along = [w._replace(after=w.needed_after(n)) for w, n in zip(along, outputs, strict=True)]
    else:
        outputs = _transposed_outputs(spec, along)
        along = [
            w._replace(after=w.canonical_after(_full(w) - n))
            for w, n in zip(along, outputs, strict=True)
        ]
    args.bias(spec.bias, channels)
    dtype = src.dtype.default_product_dtype
    args.result("dst", spec.dst, (src.dims[0], channels, *outputs), dtype)
    spec = spec.model_copy(update={"groups": groups, **canonical_options(along)})
    return _with_flat_weights(spec, args, src.rank)


def _groups_and_channels(spec: ConvolutionSpec, src: Memory, weights: Memory) -> tuple[int, int]:
    if weights.rank - src.rank not in (0, 1) or 0 in weights.dims[2 - src.rank :]:
        raise InvalidArgument(
            f"weights {list(weights.dims)} do not suit src {list(src.dims)}; give [OC, IC/G, k...] "
            "or [G, OC/G, IC/G, k...], with a kernel of 1 or more for each spatial dim",
            field="weights.dims",
        )
    *outer, inputs = weights.dims[: 2 - src.rank]
    groups, channels = (
        (outer[0], outer[0] * outer[1]) if len(outer) == 2 else (spec.groups, outer[0])
    )
    if groups == 0 or spec.groups not in (1, groups):
        message = f"groups is {spec.groups} but the weights have {groups}; make them agree"
        raise InvalidArgument(message, field="groups")
    if channels % groups or src.dims[1] % groups:
        raise InvalidArgument(
            f"{groups} groups do not divide {src.dims[1]} input and {channels} output channels; "
            "use a divisor of both (dims are always N, C, H, W, whatever the tag)",
            field="groups",
        )
    if src.dims[1] != inputs * groups:
        raise InvalidArgument(
            f"src has {src.dims[1]} channels but weights expect {inputs * groups}; dims are always "
            'N, C, H, W and OC, IC, KH, KW, and a tag such as "nhwc" gives the order in memory',
            field="src.dims",
        )
    return groups, channels


def _full(window: Window1d) -> int:
    return (window.extent - 1) * window.stride + window.reach - window.before


def _transposed_outputs(spec: ConvolutionSpec, along: list[Window1d]) -> Dims:
    least = tuple(_full(window) - window.after for window in along)
    given = spec.dst and spec.dst.seen_dims
    outputs = given[2:] if given and len(given) == len(along) + 2 else least
    for dim, (window, low, n) in enumerate(zip(along, least, outputs, strict=True)):
        if n < 0:
            message = f"padding leaves {low} outputs along spatial dim {dim}; use less"
            raise InvalidArgument(message, field="padding_l")
        if not low <= n < low + window.stride:
            message = f"dst has {n} along spatial dim {dim}; use {low} to {low + window.stride - 1}"
            raise InvalidArgument(message, field="dst.dims")
    return outputs


def _with_flat_weights(spec: ConvolutionSpec, args: Signature, rank: int) -> ConvolutionSpec:
    """[G, OC/G, ...] becomes [OC, ...] wherever that is the same buffer. Both shapes are taken."""
    md = args.inputs["weights"]
    if md.rank > rank and _is_plain(md):
        assert isinstance(md.layout, Tag)
        entries = {
            f: x for f in ("scales", "zero_points") if (x := getattr(spec, f).get("weights"))
        }
        order, channels = md.layout.order, mask_of_dims(md.dims[:2])
        mergeable = all(entry.mask & channels in (0, channels) for entry in entries.values())
        if mergeable and order.index(1) == order.index(0) + 1:
            tag = Tag(tuple(d - 1 for d in order if d))
            md = args.inputs["weights"] = Memory.dense(
                (md.dims[0] * md.dims[1], *md.dims[2:]), md.dtype, tag
            )
            for field, entry in entries.items():
                by_channel, inner_dims = bool(entry.mask & channels), entry.mask >> 2
                flat = entry.model_copy(update={"mask": inner_dims << 1 | by_channel})
                spec = spec.model_copy(update={field: {**getattr(spec, field), "weights": flat}})
    if md.rank == rank and _is_plain(md):
        args.inputs["weights"] = replace(md, alternative_shape=_unflattened(md, spec.groups).shape)
    return spec


def _is_plain(md: Memory) -> bool:
    return isinstance(md.layout, Tag) and not md.is_blocked and not md.is_view


def _unflattened(md: Memory, groups: int) -> Memory:
    assert isinstance(md.layout, Tag)
    order = tuple(new for d in md.layout.order for new in ((d + 1,) if d else (0, 1)))
    return Memory.dense((groups, md.dims[0] // groups, *md.dims[1:]), md.dtype, Tag(order))


def grouped(problem: Problem[ConvolutionSpec]) -> dict[str, Memory]:
    """The weights as oneDNN would show them."""
    md, groups = problem["weights"], problem.spec.groups
    is_flat = md.rank == problem["src"].rank and _is_plain(md)
    return {"weights": _unflattened(md, groups)} if groups > 1 and is_flat else {}


def windows(problem: Problem[ConvolutionSpec]) -> list[Window1d]:
    extents = problem["src"].dims[2:]
    return windows_of(problem.spec, extents, problem["weights"].dims[-len(extents) :])


def by_group(problem: Problem[ConvolutionSpec], weights: Tensor) -> Tensor:
    """The weights, or one of their scales, as [G, OC/G, IC/G, k...]."""
    return (
        weights
        if weights.md.rank > problem["src"].rank
        else weights.split_axis(0, problem.spec.groups)
    )
