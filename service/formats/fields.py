"""The fields and parameters of a message. One that would be ignored is refused by name."""

from typing import Any, NamedTuple

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief


class Allowed(NamedTuple):
    fields: frozenset[str]
    parameters: dict[str, type]  # `object` for a hint, which cannot change a result


# KServe's client sends model_name, and MLServer's a content_type.
MESSAGE = Allowed(
    frozenset(
        ["inputs", "outputs", "parameters", "primitive", "id", "model_name", "model_version"]
    ),
    {"binary_data_output": bool, "priority": object, "timeout": object, "content_type": object}
    | {"sequence_id": object, "sequence_start": bool, "sequence_end": bool, "sequence_step": int},
)
INPUT = Allowed(
    frozenset(["name", "datatype", "shape", "data", "parameters"]),
    {"binary_data_size": int, "tensor_id": str, "content_type": object},
)
OUTPUT = Allowed(
    frozenset(["name", "parameters"]),
    {"binary_data": bool, "classification": int, "content_type": object},
)
_TYPE_NAMES = {bool: "true or false", int: "a whole number", str: "a string"}


def checked_parameters(entry: dict[str, Any], allowed: Allowed, path: str = "") -> dict[str, Any]:
    """Checks the fields of `entry`, which is at `path`. A null is as good as left out."""
    if not allowed.fields.issuperset(entry):
        for name, value in entry.items():
            if name not in allowed.fields and value is not None:
                raise _unknown_field(name, allowed, path)
    parameters = entry.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InvalidArgument(
            f"parameters is {brief(parameters)}; give a JSON object",
            field=path.removesuffix(".") or "parameters",
        )
    for name, value in parameters.items():
        expected_type = allowed.parameters.get(name)
        if type(value) is not expected_type and expected_type is not object and value is not None:
            _check_parameter(name, value, allowed, f"{path}parameters.{name}")
    return parameters


def sent_twice(name: str) -> InvalidArgument:
    return InvalidArgument(f"{brief(name)} is sent twice; send it once", field=name)


def _unknown_field(name: str, allowed: Allowed, path: str) -> InvalidArgument:
    if name in allowed.parameters:
        advice = 'put it in "parameters"'
    elif name in ("kind", "problem") and allowed is MESSAGE:
        advice = 'a spec goes in "primitive"'
    else:
        advice = suggestion(name, sorted(allowed.fields))
    return InvalidArgument(f"{brief(name)} is not a field here; {advice}", field=path + name)


def _check_parameter(name: str, value: object, allowed: Allowed, field: str) -> None:
    if expected_type := allowed.parameters.get(name):
        if not (expected_type is int and type(value) is float and value.is_integer()):  # 2.0 for 2
            message = f"{name} is {brief(value)}; give {_TYPE_NAMES[expected_type]}"
            raise InvalidArgument(message, field=field)
    elif name.startswith("shared_memory_"):
        message = f"{brief(name)} is not supported; pass tensors in the body, not in shared memory"
        raise Unsupported(message, field=field)
    else:
        advice = suggestion(name, allowed.parameters)
        raise InvalidArgument(f"{brief(name)} is not a parameter here; {advice}", field=field)
