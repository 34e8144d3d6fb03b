"""oneDNN's directions of a backward pass, and the gradients that each stands for."""

from collections.abc import Collection

from primd.schemas.errors import InvalidArgument
from primd.schemas.notation.draft import Draft

DIRECTIONS = ("backward_data", "backward_weights", "backward")
OF_BENCHDNN = {
    "BWD_D": "backward_data",
    "BWD_W": "backward_weights",
    "BWD_WB": "backward_weights",
    "BWD_DW": "backward",
}
_PARAMETERS = ("weights", "bias", "scale", "shift")
_DATA = ("src", "query", "key", "value", "updates")


def gradients_of(direction: str, inputs: Collection[str]) -> list[str]:
    """Those of a forward pass's `inputs` that get a gradient. "scales.src" is no "scale"."""
    prefixes = {"backward_data": _DATA, "backward_weights": _PARAMETERS}
    wanted = prefixes.get(direction, _DATA + _PARAMETERS)
    return [name for name in inputs if name.startswith(wanted) and not name.startswith("scales.")]


def direction_of(gradients: Collection[str]) -> str:
    are_parameters = {name.startswith(_PARAMETERS) for name in gradients}
    if len(are_parameters) > 1:
        return "backward"
    return "backward_weights" if True in are_parameters else "backward_data"


def make_backward(draft: Draft, direction: str, flags: str, alg: str) -> None:
    """`flags` have been added to the draft, and `alg` is as the text spelled it."""
    if draft.kind == "shuffle" and draft.mds["src"].get("dtype") in ("s32", "s8", "u8"):
        _invert_shuffle(draft)
        return
    inputs = [name for name in draft.mds if not name.startswith("dst")]
    inputs += [name for name in ("scale", "shift") if draft.options.get(f"use_{name}")]
    gradients = gradients_of(direction, inputs)
    if not gradients:
        raise InvalidArgument(f"this {draft.kind} has no gradient for {direction}; use another")
    draft.options["gradients"] = gradients + ["post_op.0.src1"] * ("A" in flags)
    if draft.kind == "eltwise" and alg.lower().removesuffix("_for_bwd").endswith("_dst"):
        draft.options["use_dst"] = True


def _invert_shuffle(draft: Draft) -> None:
    """Integers have no gradient, but oneDNN's backward shuffle only moves them."""
    dims = draft.dims["src"]
    axis, size = draft.options.get("axis", 1), draft.options.get("group_size", 0)
    if -len(dims) <= axis < len(dims) and 0 < size <= dims[axis] and dims[axis] % size == 0:
        draft.options["group_size"] = dims[axis] // size
    draft.assumed.append("it is the inverse shuffle, so diff_dst is src, and diff_src is dst")
