"""benchdnn's sdpa driver, whose keys are [B, H, D, T], as an attention spec."""

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.notation.draft import Draft

_TAGS = {"query": "qtag", "key": "ktag", "value": "vtag"}
_MASKS = ("none", "buffer", "buffer_1d", "buffer_2d", "causal_top_left", "causal_bottom_right")
_SCALES = ("library", "mul", "div")  # three ways to pass the usual one
_ANY_RANK = {"": "abcd", "any": "abcd", "undef": "abcd", "abx": "abcd", "axb": "acdb"}


def restate(draft: Draft, options: dict[str, str]) -> None:
    """The tensors have their dtypes, and the dims that the shape lists."""
    dims = draft.dims
    if "mask" in dims or any(len(each) != 4 for each in dims.values()):
        raise InvalidArgument("write the shape as BxHxSxD:BxHxDxT:BxHxTxDv, with 4 dims in each")
    for name, option in _TAGS.items():
        tag = options.get(option, "")
        if name == "key":
            tag = _ANY_RANK.get(tag, tag)
            if tag.strip("abcdABCD0123456789"):
                raise InvalidArgument(f"write --ktag={brief(tag)} with the letters a to d")
            tag = tag.translate(str.maketrans("cdCD", "dcDC"))
        draft.lay_out(name, draft.mds[name].get("dtype", ""), tag)
    dims["key"] = [*dims["key"][:2], dims["key"][3], dims["key"][2]]
    _choice(options, "scale", _SCALES)
    mask = _choice(options, "mask", _MASKS)
    if mask.startswith("buffer"):
        full = [*dims["query"][:3], dims["key"][2]]
        ones = {"buffer": 0, "buffer_2d": 2, "buffer_1d": 3}[mask]
        dims["mask"] = [1] * ones + full[ones:]
        draft.lay_out("mask", options.get("mdt", "f32"))
        return
    draft.options["causal"] = mask.removeprefix("causal_")
    draft.assumed += ["there is no mask for --mdt to describe"] * ("mdt" in options)


def _choice(options: dict[str, str], name: str, choices: tuple[str, ...]) -> str:
    found = options.get(name, choices[0]).lower()
    if found not in choices:
        raise InvalidArgument(f"there is no --{name}={brief(found)}; {suggestion(found, choices)}")
    return found
