"""Shape rules. Grouped weights are spelled either [OC, IC/G, k...] or [G, OC/G, IC/G, k...]."""

import math
from dataclasses import replace

from primd.engine.ir import quantization
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.layout.broadcast import axes_of_mask, mask_of_axes, mask_of_dims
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
            w._replace(after=w.canonical_after(_uncropped(w) - n))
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
    *output_dims, inputs = weights.dims[: 2 - src.rank]  # [OC] or [G, OC/G], then IC/G
    groups = output_dims[0] if len(output_dims) == 2 else spec.groups
    channels = math.prod(output_dims)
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


def _uncropped(window: Window1d) -> int:
    """The outputs of a deconvolution, before `after` of them are cut from the end."""
    return window.span_of(window.extent) - window.before


def _transposed_outputs(spec: ConvolutionSpec, along: list[Window1d]) -> Dims:
    least = tuple(_uncropped(window) - window.after for window in along)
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
    """Spells weights [G, OC/G, ...] as [OC, ...] if that is the same buffer, so both get one id.

    A call may then send the tensor in either shape.
    """
    md = args.inputs["weights"]
    if md.rank > rank and _is_plain(md):
        assert isinstance(md.layout, Tag)
        entries = {
            field: quantization.checked(argument, x, md, md.rank, args.known.get(argument))[0]
            for field in ("scales", "zero_points")
            if (x := getattr(spec, field).get("weights")) and (argument := f"{field}.weights")
        }
        order, channel_bits = md.layout.order, mask_of_dims(md.dims[:2])
        mergeable = all(
            x.mask & channel_bits in (0, channel_bits) and not x.groups for x in entries.values()
        )
        if mergeable and order.index(1) == order.index(0) + 1:
            tag = Tag(tuple(d - 1 for d in order if d))
            md = args.inputs["weights"] = Memory.dense(
                (md.dims[0] * md.dims[1], *md.dims[2:]), md.dtype, tag
            )
            for field, entry in entries.items():
                flat = entry.model_copy(update={"mask": _flat_mask(entry.mask, channel_bits)})
                spec = spec.model_copy(update={field: {**getattr(spec, field), "weights": flat}})
    if md.rank == rank and _is_plain(md):
        args.inputs["weights"] = replace(md, alternative_shape=_unflattened(md, spec.groups).shape)
    return spec


def _flat_mask(mask: int, channel_bits: int) -> int:
    """A mask of [G, OC/G, ...] as one of [OC, ...]."""
    inner_axes = [axis - 1 for axis in axes_of_mask(mask) if axis >= 2]
    return mask_of_axes([0, *inner_axes] if mask & channel_bits else inner_axes)


def _is_plain(md: Memory) -> bool:
    return isinstance(md.layout, Tag) and not md.is_blocked and not md.is_view


def _unflattened(md: Memory, groups: int) -> Memory:
    assert isinstance(md.layout, Tag)
    order = tuple(new for d in md.layout.order for new in ((d + 1,) if d else (0, 1)))
    return Memory.dense((groups, md.dims[0] // groups, *md.dims[1:]), md.dtype, Tag(order))


def grouped(problem: Problem[ConvolutionSpec]) -> dict[str, Memory]:
    """For a verbose line: grouped weights as [G, OC/G, ...], which is how oneDNN shows them."""
    md, groups = problem["weights"], problem.spec.groups
    is_flat = md.rank == problem["src"].rank and _is_plain(md)
    return {"weights": _unflattened(md, groups)} if groups > 1 and is_flat else {}


def windows(problem: Problem[ConvolutionSpec]) -> list[Window1d]:
    extents = problem["src"].dims[2:]
    return windows_of(problem.spec, extents, problem["weights"].dims[-len(extents) :])


def sliding_windows(problem: Problem[ConvolutionSpec]) -> list[Window1d]:
    """Each with the extent that it slides over: src's, or in a deconvolution, dst's."""
    extents = problem["src" if problem.spec.kind == "convolution" else "dst"].dims[2:]
    return [w._replace(extent=n) for w, n in zip(windows(problem), extents, strict=True)]


def by_group(problem: Problem[ConvolutionSpec], weights: Tensor) -> Tensor:
    """The weights, or one of their scales, as [G, OC/G, IC/G, k...]."""
    has_group_dim = weights.md.rank > problem["src"].rank
    return weights if has_group_dim else weights.split_axis(0, problem.spec.groups)
