"""The depthwise post-op, dw:k3s1p1. It is a second convolution, so the problem is a graph."""

import math
import re
from collections.abc import Iterator

from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation import attributes
from primd.schemas.notation.draft import Draft, Json

_POST_OP = re.compile(r"(?:^|[+;])dw[:_]([^+;]*)[+;]?", re.IGNORECASE)
_WINDOW = re.compile(r"k([0-9]{1,6})s([1-9][0-9]{0,5})p([0-9]{1,6})(?::(\w+))?")
_OWN_SCALE = "attr_post_op_dw_"
BETWEEN = "src_fused"  # a verbose line's label for the tensor between the two


def take(draft: Draft, given: dict[str, str]) -> Draft | None:
    """The second convolution, if there is one. Its attributes are removed from `given`."""
    key = next((name for name in ("attr-post-ops", "post_ops") if name in given), "")
    if not (found := _POST_OP.search(given.get(key, "").strip("'\""))):
        return None
    if draft.kind != "convolution" or "gradients" in draft.options:
        raise Unsupported("the depthwise post-op follows only a forward convolution; remove it")
    if not (window := _WINDOW.fullmatch(found[1])):
        raise InvalidArgument(f"write the post-op {brief(found[0].strip('+'))} like dw:k3s1p1:f32")
    (kernel, stride, padding), (batch, channels, *extents) = window.groups()[:3], draft.dims["dst"]
    second = Draft(
        "convolution",
        f"g{channels}mb{batch}ic{channels}oc{channels}"
        + "".join(
            f"i{x}{n}o{x}{-(-n // int(stride))}k{x}{kernel}s{x}{stride}p{x}{padding}"
            for x, n in zip("dhw"[-len(extents) :], extents, strict=True)
        ),
    )
    final = draft.mds["dst"]
    draft.mds["dst"] = {"dtype": draft.mds.pop(BETWEEN, final).get("dtype", "f32"), "tag": "axb"}
    second.mds |= {"src": dict(draft.mds["dst"]), "dst": final | {"dtype": window[4] or "f32"}}
    for name in filter(draft.mds.__contains__, ("weights", "bias")):
        second.lay_out(name, draft.mds[name].get("dtype", ""))
    second.complete_dims()
    given[key] = found.string[: found.start()]
    attributes.add(second, "post_ops", found.string[found.end() :])
    if scales := given.get("attr-scales"):
        entries = scales.split("+")
        given["attr-scales"] = "+".join(x for x in entries if not x.startswith(_OWN_SCALE))
        own = [x.removeprefix(_OWN_SCALE) for x in entries if x.startswith(_OWN_SCALE)]
        attributes.add(second, "scales", "+".join(own))
    return second


def graph(first: Draft, second: Draft) -> Json:
    """The second's own inputs are named dw.weights, dw.bias and so on."""
    names = {"src": "between", "dst": "dst"}
    for field, entries in first.quantization.items():
        if "dst" in entries:
            second.quantization[field]["src"] = entries["dst"]
            names[f"{field}.src"] = f"{field}.dst"
    first.assumed += [re.sub("^(?=scales|zero_points)", "dw.", note) for note in second.assumed]
    inputs, steps = {}, []
    for draft, prefix, own in ((first, "", {"dst": "between"}), (second, "dw.", names)):
        step, args = draft.spec(), dict(own)
        for argument, md in _inputs(draft, step):
            if argument not in own:
                args[argument] = prefix + ("addend" if argument == "dst.in" else argument)
                inputs[args[argument]] = md
        steps.append(step | {"args": args})
    return {"kind": "graph", "inputs": inputs, "steps": steps, "outputs": ["dst"]}


def _inputs(draft: Draft, step: Json) -> Iterator[tuple[str, Json]]:
    yield from ((name, step[name]) for name in ("src", "weights", "bias") if name in step)
    for index, op in enumerate(draft.post_ops):
        roles = (role for role in ("src1", "src2", "weights") if role in op)
        yield from ((f"post_op.{index}.{role}", op[role]) for role in roles)
        if op["kind"] == "sum":
            yield "dst.in", step["dst"]
    for field, dtype in (("scales", "f32"), ("zero_points", "s32")):
        for name, entry in draft.quantization[field].items():
            entry = entry if isinstance(entry, dict) else {"mask": entry}
            count = math.prod(n for d, n in enumerate(draft.dims[name]) if entry["mask"] >> d & 1)
            count //= math.prod(entry.get("groups", ())) or 1
            yield f"{field}.{name}", {"dims": [count], "dtype": entry.get("dtype", dtype)}
