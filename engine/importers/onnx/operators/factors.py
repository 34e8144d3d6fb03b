"""The two factors of a matrix product or a convolution, which stay 8-bit if both are."""

from collections.abc import Callable
from typing import Any, NamedTuple

from primd.engine.importers.onnx.values import Value
from primd.engine.layout.broadcast import dims_of_mask, mask_of_dims
from primd.engine.layout.dtypes import DType


class Factor(NamedTuple):
    """It stands for (values - zero_point) * scale. The last two have the rank of the first."""

    values: Value
    scale: Value | None = None
    zero_point: Value | None = None

    def map(self, move: Callable[[Value], Value]) -> "Factor":
        """For a rearrangement of axes that suits tensors that broadcast."""
        return Factor(move(self.values), *(x and move(x) for x in self[1:]))


def arguments(**factors: Factor) -> tuple[dict[str, Value], dict[str, Any]]:
    """The inputs and the options of a step that takes these factors, by its names for them."""
    inputs: dict[str, Value] = {}
    options: dict[str, Any] = {}
    for name, (values, scale, zero_point) in factors.items():
        inputs[name] = values
        if zero_point and zero_point.known is not None and not zero_point.known.any():
            zero_point = None
        for field, parameter in (("scales", scale), ("zero_points", zero_point)):
            if parameter:
                options.setdefault(field, {})[name] = mask_of_dims(parameter.dims)
                inputs[f"{field}.{name}"] = parameter.reshape((parameter.count,))
    return inputs, options


def dequantized(factor: Factor, dtype: DType) -> Value:
    inputs, options = arguments(src=factor)
    return factor.values.graph.step("reorder", inputs, dtype=dtype, **options)


def factors_of(a: Value, b: Value) -> tuple[Factor, Factor]:
    first, second = _before_dequantizing(a), _before_dequantizing(b)
    return (first, second) if first and second else (Factor(a), Factor(b))


def _before_dequantizing(x: Value) -> Factor | None:
    kind, inputs, options = x.origin
    if kind == "transpose" and inputs["src"].origin.kind == "reorder":
        factor = _before_dequantizing(inputs["src"])
        return factor and factor.map(lambda y: y.transpose(options["axes"]))
    if kind != "reorder" or "scales" not in options or inputs["src"].dtype.size != 1:
        return None

    def parameter(field: str) -> Value | None:
        if field not in options:
            return None
        return inputs[f"{field}.src"].reshape(dims_of_mask(options[field]["src"], x.dims, field))

    return Factor(inputs["src"], parameter("scales"), parameter("zero_points"))
