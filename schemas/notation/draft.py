"""A spec being put together from a problem string's fields, whichever notation they came in."""

import re
from typing import Any

from schemas.algorithms import BINARY_ALGS
from schemas.errors import InvalidArgument, Unsupported, brief
from schemas.notation.shapes import READERS
from schemas.notation.tokens import dims, integer, real

Json = dict[str, Any]
_POLICIES = {"common": 0, "host_scalar": 0, "per_dim_0": 1, "per_dim_1": 2, "per_dim_01": 3}
_POLICIES |= {"per_dim_2": 4, "per_dim_3": 8, "per_oc": 2}
_FLAGS = {"G": "use_global_stats", "C": "use_scale", "H": "use_shift", "M": "rms"}


def eltwise_function(name: str, alpha: float, beta: float) -> Json:
    """Also under the names that earlier releases of oneDNN had."""
    alg = re.sub(r"^eltwise_|(_use)?_dst(_for_bwd)?$", "", name.lower())
    renamed = {"gelu": "gelu_tanh", "soft_relu_v2": "soft_relu", "srelu": "soft_relu"}
    if alg in ("bounded_relu", "brelu"):
        return {"alg": "clip", "alpha": 0.0, "beta": alpha}
    if alg == "logsigmoid":
        return {"alg": "soft_relu", "alpha": -1.0}
    alg = renamed.get(alg, alg)
    return {"alg": alg, "alpha": alpha or float(alg == "soft_relu"), "beta": beta}


class Draft:
    def __init__(self, kind: str, shape: str) -> None:
        self.kind = kind
        self.dims, self.options = READERS[kind](shape)
        self.mds: dict[str, Json] = {name: {} for name in self.dims if name != "bias"}
        self.post_ops: list[Json] = []
        self.masks: dict[str, int] = {}  # of operands that take their dims from dst's
        self.assumed: list[str] = []
        self._attributes: dict[str, list[str]] = {"scales": [], "zero_points": []}

    def lay_out(self, name: str, dtype: str = "", tag: str = "", strides: str = "") -> None:
        md = self.mds.setdefault(name, {})
        md |= {"dtype": dtype} if dtype not in ("", "undef") else {}
        if strides:
            md["strides"] = dims(strides)
        elif tag not in ("", "any", "undef"):
            md["tag"] = tag

    def set_sources(self, count: int) -> None:
        """A sum's shape is given once, for all of its sources."""
        self.mds = {"dst": {}}
        self.dims |= {f"src.{i}": self.dims["src"] for i in range(count)}

    def set_flags(self, flags: str) -> None:
        for flag in flags.replace("S", "CH"):
            if flag in _FLAGS:
                self.options[_FLAGS[flag]] = True
            elif flag in "RA":
                self.add_post_ops("add:f32:per_tensor+relu" if flag == "A" else "relu")
            else:
                raise InvalidArgument(f"there is no flag {brief(flag)}; use G, C, H, M, R or A")

    def add_post_ops(self, text: str) -> None:
        for entry in filter(None, re.split(r"(?<![0-9.]e)\+|;", text.strip("'\""))):
            name, *given = entry.split(":")
            alg, prefix = name.lower().removeprefix("binary_"), f"post_op.{len(self.post_ops)}"
            a, b, c, d = (*given, "", "", "", "")[:4]
            if alg == "sum":
                self.post_ops.append(
                    {"kind": "sum", "scale": real(a or "1"), "zero_point": integer(b or "0")}
                )
            elif alg == "prelu":
                self.post_ops.append({"kind": "prelu"})
                self._operand(f"{prefix}.weights", a, "f32")
            elif alg in BINARY_ALGS:
                self.post_ops.append({"kind": "binary", "alg": alg})
                condition = ["per_tensor"]
                if alg == "select" and "." in a:  # benchdnn's DT.MASK.TAG:MASK.TAG
                    condition = b.split(".")[:2] if b else condition
                    a, b, c, d = (*a.split("."), "", "")[:4]
                self._operand(f"{prefix}.src1", b, a or "f32", c, d)
                if alg == "select":
                    self._operand(f"{prefix}.src2", condition[0], "s8", *condition[1:])
            elif alg.startswith("dw"):
                raise Unsupported(
                    "the depthwise post-op is not supported; use a graph of two steps"
                )
            else:
                self.post_ops.append(
                    {"kind": "eltwise", **eltwise_function(name, real(a or "0"), real(b or "0"))}
                )
                if real(c or "1") != 1:
                    self.post_ops.append({"kind": "eltwise", "alg": "linear", "alpha": real(c)})

    def add_quantization(self, field: str, text: str) -> None:
        self._attributes[field] += filter(
            None, re.split(r"(?<![0-9.]e)\+|;|_(?=src|wei|dst)", text.strip("'\""))
        )

    def spec(self) -> Json:
        self._complete_dims()
        spec: Json = {"kind": self.kind, **self.options, "post_ops": self.post_ops}
        for name, md in self.mds.items():
            seen = self.dims[name]
            if "parent" in md:
                md["view"] = {"dims": seen, "offsets": md.pop("origin", None)}
            md = {"dims": md.pop("parent", seen), "dtype": "f32", **md}
            head, _, rest = name.partition(".")
            if head == "post_op":
                self.post_ops[int(rest.partition(".")[0])][rest.partition(".")[2]] = md
            elif rest:
                spec.setdefault("srcs", []).append(md)
            else:
                spec[name] = md
        for field, entries in self._attributes.items():
            spec[field] = dict(map(self._quantized, entries))
        return {name: value for name, value in spec.items() if value not in ([], {})}

    def _operand(self, name: str, policy: str, *layout: str) -> None:
        self.masks[name] = _mask(policy or "0")
        self.lay_out(name, *layout)

    def _complete_dims(self) -> None:
        dims_, axis = self.dims, self.options.get("axis", 0)
        if self.kind in ("concat", "gather"):
            first = dims_.get("src.0") or dims_["src"]
            if not -len(first) <= axis < len(first):
                raise InvalidArgument(f"axis {axis} is outside a tensor of {len(first)} dims")
            axis %= len(first)
            along = dims_.get("indices") or [sum(sum(x[axis : axis + 1]) for x in dims_.values())]
            dims_["dst"] = [*first[:axis], *along, *first[axis + 1 :]]
            self.mds.setdefault("dst", {})
        if self.options.get("alg") == "select" and "src2" not in dims_:
            dims_["src2"], self.mds["src2"] = dims_["dst"], self.mds.get("src2", {"dtype": "s8"})
        if (groups := self.options.get("groups")) and "weights" in dims_:
            md, flat = self.mds["weights"], dims_["weights"]
            outer = re.match("[A-Za-z]*", md.get("tag", "x"))[0]  # type: ignore[index]
            rank = len(md.get("strides", ())) or (
                len(flat) + (groups > 1) if "x" in outer else len(outer)
            )
            dims_["weights"] = [groups, flat[0] // groups, *flat[1:]] if rank > len(flat) else flat
        for name, mask in self.masks.items():
            if mask > 0 and mask >> len(dims_["dst"]):
                raise InvalidArgument(f"mask {mask} has a bit past dst's {len(dims_['dst'])} dims")
            dims_[name] = [n if mask >> dim & 1 else 1 for dim, n in enumerate(dims_["dst"])]
        for name in self.mds.keys() - dims_.keys():
            raise InvalidArgument(f"{self.kind} has no argument {brief(name)}; check the shape")

    def _quantized(self, entry: str) -> tuple[str, int]:
        label, policy, *rest = [*entry.split(":"), "0"]
        aliases = (
            {"wei": "weights", "src": "src0"}
            if self.kind == "binary"
            else {"wei": "weights", "src0": "src"}
        )
        name = aliases.get(label, label.replace("msrc", "src."))
        if any(re.fullmatch(r"[0-9]+x[0-9]+", part) and part != "1x1" for part in rest):
            raise Unsupported(
                f"the grouped quantization of {brief(entry)} is not supported; use a mask"
            )
        rank = len(self.dims.get(name, ()))
        if name == "weights" and policy in ("per_oc", "per_ocic"):
            grouped = rank > len(self.dims["src"])
            oc, ic = (
                (1 << rank >> 1, 1 << rank >> 2)
                if self.kind == "matmul"
                else (3, 4)
                if grouped
                else (1, 2)
            )
            return name, oc | ic * (policy == "per_ocic")
        mask = _mask(policy)
        return name, mask if mask >= 0 else (1 << rank) - 1


def _mask(policy: str) -> int:
    """-1 has every bit."""
    return (
        -1
        if policy == "per_tensor"
        else _POLICIES[policy]
        if policy in _POLICIES
        else integer(policy)
    )
