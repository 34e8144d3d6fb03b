"""The memory descriptors of a verbose line, in any dialect."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation import rnn
from primd.schemas.notation.depthwise import BETWEEN
from primd.schemas.notation.draft import Draft
from primd.schemas.notation.tokens import integer

_NAMES = {"src": "src", "data": "src", "in": "src", "wei": "weights", "bia": "bias"}
_NAMES |= {"out": "dst", **{x: x for x in ("dst", "dst_indices", "indices", "updates", "value")}}
_NAMES |= {x: x for x in ("query", "key", "mask", "lengths")}
_NAMES |= {label: name for name, label in rnn.LABELS.items()} | {BETWEEN: BETWEEN}
_SOURCE_NAMES = {"binary": "src{}", "concat": "src.{}", "sum": "src.{}"}
# Since v1.0: src_f32::blocked:ab:f0, then src:f32::blocked:ab:8x1:f0. A wrapped line may have lost
# the space between two. Matches start only where a word does, so that a search takes linear time.
_MD = re.compile(
    r"(?<![a-z_])(?P<label>[a-z_]{1,24}?)[:_](?P<dtype>undef|bf16|bool|[a-z][0-9]\w{0,8})"
    r":(?P<properties>\w{0,8}):(?P<form>\w{1,24}):(?P<tag>\w{0,96}):(?:(?P<strides>[0-9x*]{0,256}):)?"
    r"(?P<flags>f[0-9]{1,9})?(?::(?:s8m|zpm|sa)[0-9.]{1,20}){0,3}(?:_mask(?P<mask>[0-9]{1,9}))?"
)
# Before: fsrc:nchw, in:f32_nchw.
_EARLY_MD = re.compile(
    r"\b(?:f(?=[a-z])|(?=in:|out:))(?P<label>[a-z_]{1,24}):"
    r"(?:(?P<dtype>bf16|[fsu][0-9]{1,2})_)?(?P<tag>\w{1,96})(?= |$)"
)


class Md(NamedTuple):
    label: str
    dtype: str
    tag: str
    properties: str = ""
    form: str = "blocked"
    strides: str = ""
    flags: str = ""
    mask: str = ""


def read(draft: Draft, field: str, rest: str) -> None:
    """Lays out the draft's tensors. `rest` is what follows the field: attributes and auxiliary."""
    if ":sparse:" in field:
        raise Unsupported("sparse and grouped tensors are not supported; give a dense layout")
    found = [md for md in _parsed(draft, field) if "undef" not in (md.dtype, md.form, md.tag)]
    sources = sum(_NAMES.get(md.label) == "src" for md in found)
    if draft.kind == "sum":
        stated = re.search(r"num:([0-9]+)", rest)  # the earliest lines show one source for all
        draft.set_sources(integer(stated[1]) if stated and sources <= 1 else max(sources, 1))
    described: set[str] = set()
    auxiliary_names = {word.partition(":")[0] for word in rest.replace(",", " ").split()}
    for index, md in enumerate(found):
        if md.label.startswith("diff"):
            _compare_gradient(draft, md, found)
            continue
        if md.label not in _NAMES:
            _read_other(draft, md)
            continue
        name = _NAMES[md.label]
        name = _SOURCE_NAMES.get(draft.kind, name).format(index) if name == "src" else name
        if name in described:
            raise InvalidArgument(f"the line describes {name} twice; remove one")
        described.add(name)
        _lay_out(draft, name, md)
        has_offset = "0" in md.properties or "o" in md.properties
        if has_offset and not auxiliary_names & {f"{name}.offset", f"{name}.origin"}:
            draft.assumed.append(f"{name} starts at offset 0")
        if md.label == "data" and "dst" not in described:
            draft.mds["dst"] = dict(draft.mds[name])
    if missing := [name for name, md in draft.mds.items() if not md and name not in described]:
        draft.assumed.append(
            f"the tensors left out are f32 and row-major: {', '.join(missing[:8])}"
        )


def _parsed(draft: Draft, field: str) -> Iterator[Md]:
    for word in field.split():
        matches = list(_MD.finditer(word[:1024])) or list(_EARLY_MD.finditer(word[:1024]))
        if sum(len(match[0]) for match in matches) < len(word.rstrip(":")):
            draft.assumed.append(f"what is not known in the descriptor {brief(word)} is ignored")
        yield from (Md(**match.groupdict("")) for match in matches)


def _lay_out(draft: Draft, name: str, md: Md) -> None:
    tag, strides = md.tag.removesuffix("_s8s8"), md.strides
    if md.form not in ("blocked", "any") or tag in ("blocked", "wino_fmt") or "*" in strides:
        draft.assumed.append(f"{name} is row-major, in the place of a private layout")
        tag = strides = ""
    if md.flags not in ("", "f0") or md.tag.endswith("_s8s8"):
        draft.assumed.append(f"{name} has its elements only, without oneDNN's compensation")
    if not md.dtype:
        draft.assumed.append("the tensors are f32")
    draft.lay_out(name, md.dtype, tag, strides)
    if name == "lengths" and draft.kind == "attention":
        draft.dims[name] = draft.dims["query"][:1]
    if name == "bias" and draft.kind == "matmul":
        if not md.mask:
            draft.assumed.append("bias has one value for each column")
        draft.broadcast(name, integer(md.mask) if md.mask else 1 << len(draft.dims["dst"]) - 1)


def _compare_gradient(draft: Draft, diff: Md, found: list[Md]) -> None:
    """A gradient has its tensor's descriptor here, whatever the line says."""
    label = diff.label.removeprefix("diff").removeprefix("_") or "data"
    own = next((md for md in found if md.label == label), None)
    if own is None and label in ("src", "dst") and not draft.mds.get(label, True):
        _lay_out(draft, label, diff)
    elif own and (own.dtype, own.tag, own.strides) != (diff.dtype, diff.tag, diff.strides):
        draft.assumed.append(f"{brief(diff.label)} has the dtype and the layout of {brief(label)}")


def _read_other(draft: Draft, md: Md) -> None:
    if md.label in ("scale", "shift") and draft.kind.endswith("normalization"):
        draft.options["scale_shift_dtype"] = md.dtype or "f32"
    elif md.label == "stats":
        draft.note_statistics_tag(md.tag)
    elif md.label not in ("ws", "wei_fused", "bia_fused"):  # oneDNN's own choices
        draft.assumed.append(f"the tensor {brief(md.label)} is not known, and is ignored")
