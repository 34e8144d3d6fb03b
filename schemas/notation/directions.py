"""oneDNN's directions of a backward pass, and the gradients that each stands for."""

from collections.abc import Collection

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
    """Of the `inputs` of a forward pass."""
    prefixes = {"backward_data": _DATA, "backward_weights": _PARAMETERS}
    wanted = prefixes.get(direction, _DATA + _PARAMETERS)
    return [name for name in inputs if name.startswith(wanted) and "." not in name[4:]]


def direction_of(gradients: Collection[str]) -> str:
    are_parameters = {name.startswith(_PARAMETERS) for name in gradients}
    if len(are_parameters) > 1:
        return "backward"
    return "backward_weights" if True in are_parameters else "backward_data"
