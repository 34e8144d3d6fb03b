"""A spec being put together from a problem string's fields, whichever notation they came in."""

import re
import string
from typing import Any

from primd.schemas.errors import InvalidArgument, OverLimit, Unsupported, brief
from primd.schemas.notation.shapes import read_shape
from primd.schemas.notation.tokens import dims

Json = dict[str, Any]
_MAX_SOURCES, _MAX_ASSUMED = 4096, 32
_ALGS = {
    "across": "across_channels",
    "within": "within_channel",
    "avg": "avg_exclude_padding",
    "avg_np": "avg_exclude_padding",
    "avg_p": "avg_include_padding",
}
_OUTER_DIMS = re.compile("[A-Za-z]*")


def abridged(assumed: list[str]) -> list[str]:
    """Without repeats, and of a bounded length."""
    notes = list(dict.fromkeys(assumed))
    rest = len(notes) - _MAX_ASSUMED
    return [*notes[:_MAX_ASSUMED], f"and {rest:,} more"] if rest > 0 else notes


class Draft:
    """Readers set the options and lay out the tensors, call `complete_dims`, and add attributes."""

    def __init__(self, kind: str, shape: str) -> None:
        self.kind = kind
        self._shape = read_shape(kind, shape)
        self.dims, self.options = self._shape.dims, self._shape.options
        self.mds: dict[str, Json] = {name: {} for name in self.dims if name != "bias"}
        self.post_ops: list[Json] = []
        self.quantization: dict[str, Json] = {"scales": {}, "zero_points": {}}
        self.assumed = list(self._shape.assumed)

    @property
    def is_select(self) -> bool:
        return self.kind == "binary" and self.options.get("alg") == "select"

    def lay_out(self, name: str, dtype: str = "", tag: str = "", strides: str = "") -> None:
        md: Json = {"dtype": dtype} if dtype not in ("", "undef") else {}
        if strides and not tag.strip(string.ascii_letters):
            md["strides"] = dims(strides)
        elif tag not in ("", "any", "undef"):
            md["tag"] = tag
            if strides:
                self.assumed.append(f"{name}'s blocks are dense, not at strides {brief(strides)}")
        self.mds[name] = md

    def set_sources(self, count: int) -> None:
        """A sum's shape is given once, for all of its sources."""
        if count > _MAX_SOURCES:
            raise OverLimit(f"the sum has {count:,} sources, over {_MAX_SOURCES:,}; give fewer")
        names = [f"src.{i}" for i in range(count)]
        self.mds = {name: {} for name in (*names, "dst")}
        self.dims |= dict.fromkeys(names, self.dims["src"])

    def set_alg(self, name: str) -> None:
        """Of any kind but eltwise, by benchdnn's name or oneDNN's."""
        alg = name.lower()
        if self.kind.endswith("convolution"):
            method = alg.rpartition("_")[2]
            if method not in ("direct", "auto", "wino", "winograd"):
                raise InvalidArgument(f"there is no alg {brief(name)}; use DIRECT, AUTO or WINO")
            if method != "direct":
                self.options["alg"] = "auto" if method == "auto" else "winograd"
        elif self.kind == "softmax":
            self.options["alg"] = alg.removesuffix("_inf_as_zero")
            self.options["inf_as_zero"] = alg.endswith("_inf_as_zero")
        else:
            alg = alg.removeprefix(f"{self.kind}_")
            self.options["alg"] = _ALGS.get(alg, alg)

    def note_statistics_tag(self, tag: str) -> None:
        if tag not in ("any", "undef", "abx", "x", "tn") and not "abcdefghijkl".startswith(tag):
            self.assumed.append(f"mean and variance are row-major, in the place of {brief(tag)}")

    def complete_dims(self) -> None:
        """Works out the dims that depend on an option or a layout."""
        if self.kind in ("concat", "gather"):
            self.dims["dst"] = self._joined_dims()
            self.mds.setdefault("dst", {})
        if self.is_select and "src2" not in self.dims:
            self.dims["src2"] = self.dims["dst"]
            self.mds.setdefault("src2", {"dtype": "s8"})
        if self.kind.endswith("convolution") and self._has_grouped_weights():
            groups, (channels, *rest) = self.options["groups"], self.dims["weights"]
            self.dims["weights"] = [groups, channels // groups, *rest]

    def broadcast(self, name: str, mask: int) -> None:
        """Gives an operand dst's extent on the dims in `mask`, and 1 on the others."""
        if "dst" not in self.dims:
            raise Unsupported(f"{self.kind} has no dst for {name} to broadcast to; remove it")
        full = self.dims["dst"]
        mask = self.clip_mask(name, mask, len(full))
        self.dims[name] = [n if mask >> dim & 1 else 1 for dim, n in enumerate(full)]

    def clip_mask(self, name: str, mask: int, rank: int) -> int:
        """Without the bits past the last dim, as in benchdnn. -1 has every bit."""
        kept = mask & (1 << rank) - 1
        if mask not in (kept, -1):
            self.assumed.append(f"{name} has mask {kept}, the part of {mask} within {rank} dims")
        return kept

    def spec(self) -> Json:
        spec: Json = {"kind": self.kind, **self.options, "post_ops": self.post_ops}
        for name, md in self.mds.items():
            if name not in self.dims:
                raise InvalidArgument(f"{self.kind} has no argument {brief(name)}; check the shape")
            logical_dims = self.dims[name]
            if "parent" in md:
                md["view"] = {"dims": logical_dims, "offsets": md.pop("origin", None)}
            md = {"dims": md.pop("parent", logical_dims), "dtype": "f32", **md}
            head, _, rest = name.partition(".")
            if head == "post_op":
                index, _, role = rest.partition(".")
                self.post_ops[int(index)][role] = md
            elif rest:
                spec.setdefault("srcs", []).append(md)
            else:
                spec[name] = md
        spec |= self.quantization
        return {name: value for name, value in spec.items() if value not in ([], {})}

    def _joined_dims(self) -> list[int]:
        first, axis = self.dims.get("src.0") or self.dims["src"], self.options.get("axis", 0)
        if not -len(first) <= axis < len(first):
            raise InvalidArgument(f"axis {axis} is outside a tensor of {len(first)} dims")
        axis %= len(first)
        along = self.dims.get("indices") or [sum(each[axis] for each in self.dims.values())]
        return [*first[:axis], *along, *first[axis + 1 :]]

    def _has_grouped_weights(self) -> bool:
        """A layout of a fixed rank decides. Otherwise any g in the shape does, even g1."""
        md, flat_rank = self.mds["weights"], len(self.dims["weights"])
        if "strides" in md:
            return len(md["strides"]) > flat_rank
        outer = _OUTER_DIMS.match(md.get("tag", "x"))
        assert outer  # it may be empty
        return self._shape.has_groups if "x" in outer[0] else len(outer[0]) > flat_rank
