"""Verbose lines, in oneDNN's v1 format."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primd.engine.ir.problem import DIFF, Problem
from primd.engine.layout.broadcast import axes_of_mask, mask_of_axes, mask_of_dims
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.geometry import Window1d
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.schemas.post_ops import AnyPostOp, BinaryPostOp, EltwisePostOp, PreluPostOp

PREFIX = "onednn_verbose,v1,primitive"
_MODES = {"given": "", "mx": ":dynamic_mx", "dynamic_fp": ":dynamic_fp"}
_QUANTIZED_NAMES = {"src": "src0", "weights": "wei"}


@dataclass(frozen=True)
class Summary:
    """The parts of a line that depend on the kind."""

    shape: str
    arguments: Mapping[str, str] = field(default_factory=lambda: {"src": "src", "dst": "dst"})
    auxiliary: str = ""
    propagation: str = "forward_inference"
    suffixes: Mapping[str, str] = field(default_factory=dict)  # by argument
    shown: Mapping[str, Memory] = field(default_factory=dict)  # where oneDNN spells an md otherwise
    has_line: bool = True  # false for split, which logs only its nested reorders
    described: Problem[Any] | None = None  # the forward problem, which a backward line spells


def weighted_arguments(problem: Problem[Any]) -> dict[str, str]:
    bias = {"bias": "bia"} if "bias" in problem.inputs else {}
    return {"src": "src", "weights": "wei", **bias, "dst": "dst"}


def format_number(value: float) -> str:
    """As in 0.1 or 2. A spec's options are already the shortest decimals for their f32s."""
    return repr(value).removesuffix(".0")


def format_dims(dims: Dims) -> str:
    """As in 2x3x4."""
    return "x".join(map(str, dims))


def format_windows(windows: Sequence[Window1d], outputs: Dims) -> str:
    """As in iw7ow7kw3sw1dw0pw1."""
    return "_".join(
        f"i{x}{w.extent}o{x}{o}k{x}{w.kernel}s{x}{w.stride}d{x}{w.dilation - 1}p{x}{w.before}"
        for x, w, o in zip("dhw"[-len(windows) :], windows, outputs, strict=True)
    )


def format_image(dims: Dims) -> str:
    """As in mb2ic16ih7iw7. That notation ends at five dims."""
    if len(dims) > 5:
        return format_dims(dims)
    names = ("mb", "ic", *("id", "ih", "iw")[5 - len(dims) :])
    return "".join(f"{name}{n}" for name, n in zip(names, dims, strict=True))


def timed(operation: str, body: str, milliseconds: float) -> str:
    return f"{PREFIX},{operation},{body},{milliseconds:.6g}"


def milliseconds_since(start: float) -> float:
    return 1e3 * (time.perf_counter() - start)


def created(body: str, milliseconds: float, *, hit: bool) -> list[str]:
    """The line of a creation, unless its primitive has no lines."""
    operation = "create:cache_hit" if hit else "create:cache_miss"
    return [timed(operation, body, milliseconds)] if body else []


def nested(body: str) -> str:
    """Adds `nested:1` to a line, or counts it up. The parent's time includes this line's."""
    head, shape = body.rsplit(",", 1)
    head, depth = head.rsplit("nested:", 1) if "nested:" in head else (head, "0")
    space = "" if head.endswith((",", " ")) else " "
    return f"{head}{space}nested:{int(depth) + 1},{shape}"


def nested_line(line: str) -> str:
    """As `nested`, for a line that has its time."""
    body, milliseconds = line.rsplit(",", 1)
    return f"{nested(body)},{milliseconds}"


def model_shape(problem: Problem[Any]) -> str:
    """The dims of its inputs."""
    return ":".join([format_dims(md.dims or (1,)) for md in problem.free_inputs.values()])


def model_body(name: str, version: str, impl: str, shape: str) -> str:
    """As `body`, for a whole call of a model."""
    return f"cpu,model,{impl},forward_inference,,,name:{name} version:{version},{shape}"


def dispatch(kind: str, body: str, reason: str) -> str:
    return f"{PREFIX},create:dispatch,{kind},{body},{reason.replace(',', ';')}"


def body(problem: Problem[Any], impl: str, summary: Summary) -> str:
    """Every field of a line between its operation and its time."""
    problem = summary.described or problem
    descriptors = (
        f"{label}:{_descriptor(summary.shown.get(name) or problem[name])}"
        + summary.suffixes.get(name, "")
        for name, label in summary.arguments.items()
    )
    auxiliary = filter(None, (summary.auxiliary, *_extra_fields(problem, summary)))
    return ",".join(
        (
            *("cpu", problem.spec.kind, impl, summary.propagation),
            *(" ".join(descriptors), " ".join(_attributes(problem, summary)), " ".join(auxiliary)),
            summary.shape,
        )
    )


def _descriptor(md: Memory) -> str:
    properties = ("p" if md.padded != md.parent else "") + ("0" if md.start else "")
    return f"{md.dtype}:{properties}:blocked:{_tag(md)}:{_strides(md)}:f0"


def _strides(md: Memory) -> str:
    """Empty for a blocked layout, and wherever the tag implies them."""
    if not isinstance(md.layout, Tag):
        return format_dims(md.layout)
    if md.is_view and not md.is_blocked:
        return format_dims(Memory.dense(md.parent, md.dtype, md.layout).strides)
    return ""


def _tag(md: Memory) -> Tag:
    layout = md.layout
    if isinstance(layout, Tag):
        return layout
    return Tag(tuple(sorted(range(md.rank), key=lambda dim: -layout[dim])))


def _attributes(problem: Problem[Any], summary: Summary) -> Iterator[str]:
    spec = problem.spec
    for attribute in ("scales", "zero_points"):
        entries = [
            f"{quantized_name(name)}:{_shown_mask(problem, summary, name, entry.mask)}"
            f":{problem[f'{attribute}.{name}'].dtype}" + _groups(entry.groups) + _MODES[entry.mode]
            for name, entry in getattr(spec, attribute).items()
        ]
        if entries:
            yield f"attr-{attribute.replace('_', '-')}:{'+'.join(entries)}"
    if spec.post_ops:
        ops = (_post_op(problem, f"post_op.{i}", op) for i, op in enumerate(spec.post_ops))
        yield f"attr-post-ops:{'+'.join(ops)}"


def _groups(groups: Dims) -> str:
    """oneDNN writes at least two sizes."""
    if not groups:
        return ""
    return f":{format_dims(groups if len(groups) > 1 else (1, *groups))}"


def _shown_mask(problem: Problem[Any], summary: Summary, name: str, mask: int) -> int:
    """Weights [OC, ...] that are shown as [G, OC/G, ...] vary along both, or neither."""
    if summary.shown.get(name, problem[name]).rank == problem[name].rank:
        return mask
    axes = axes_of_mask(mask)
    return mask_of_axes([axis + 1 for axis in axes] + ([0] if 0 in axes else []))


def quantized_name(name: str) -> str:
    return _QUANTIZED_NAMES.get(name, name.replace("src.", "msrc"))


def _post_op(problem: Problem[Any], name: str, op: AnyPostOp) -> str:
    if isinstance(op, EltwisePostOp):
        alpha, beta = op.parameters
        shown = (alpha, beta) if beta else (alpha,) if alpha else ()
        return ":".join((f"eltwise_{op.alg}", *map(format_number, shown)))
    if isinstance(op, BinaryPostOp):
        md = _operand(problem, name, "src1")
        strides = "" if op.alg == "select" else _strides(md)  # oneDNN's converter stops at those
        tag = str(_tag(md)) if strides or not _tag(md).is_row_major else ""
        return f"binary_{op.alg}:{md.dtype}:{mask_of_dims(md.dims)}:{tag}:{strides}".rstrip(":")
    if isinstance(op, PreluPostOp):
        return f"prelu:{mask_of_dims(_operand(problem, name, 'weights').dims)}"
    if op.dtype:
        return f"sum:{format_number(op.scale)}:{op.zero_point}:{op.dtype}"
    if op.zero_point:
        return f"sum:{format_number(op.scale)}:{op.zero_point}"
    return "sum" if op.scale == 1 else f"sum:{format_number(op.scale)}"


def _operand(problem: Problem[Any], post_op: str, role: str) -> Memory:
    """A post-op's operand, as a line shows it.

    Fusion may make it an earlier result, which has no descriptor. The line then shows the post-op's
    other tensor, or else f32 of dst's dims.
    """
    md = problem.inputs.get(f"{post_op}.{role}") or problem.inputs.get(f"{post_op}.src0")
    return md or Memory.dense(problem["dst"].dims)


def _extra_fields(problem: Problem[Any], summary: Summary) -> Iterator[str]:
    """What oneDNN's fields leave out, so that a line still names exactly one problem."""
    operands = [name for name in problem.inputs if name.startswith("post_op.")]
    for name, result in problem.reused_results.items():
        yield f"{name}:result{result}"
    for name in [name for name in operands if name.endswith(".src0")]:
        operands.remove(name)
        yield f"{name}:tensor"
    arguments = (name for name in summary.arguments if not name.startswith(DIFF))
    for name in (*arguments, *operands):
        md = problem[name]
        # Of a post-op's operands, oneDNN shows the dtype and tag of src1 alone.
        is_bare = name in operands and not name.endswith(".src1")
        if is_bare:
            if name.endswith(".src2"):
                yield f"{name}.mask:{mask_of_dims(md.dims)}"
            if md.dtype != "f32":
                yield f"{name}.dtype:{md.dtype}"
        # A view shows its parent's strides, and only a tag says that the parent is dense.
        is_permuted = is_bare and not _tag(md).is_row_major
        if isinstance(md.layout, Tag) and (is_permuted or _strides(md)):
            yield f"{name}.tag:{md.layout}"
        if name in operands and not isinstance(md.layout, Tag):
            yield f"{name}.strides:{format_dims(md.layout)}"
        if md.offset:
            yield f"{name}.offset:{md.offset}"
        if md.is_view:
            yield f"{name}.parent:{format_dims(md.parent)} {name}.origin:{format_dims(md.origin)}"
