"""The two factors of a matrix product or a convolution, which stay narrow where they can."""

from collections.abc import Callable
from typing import Any, NamedTuple

from primd.engine.importers.onnx.values import Value
from primd.engine.layout.broadcast import dims_of_mask, mask_of_dims
from primd.engine.layout.dtypes import DType


class Factor(NamedTuple):
    """It stands for (values - zero_point) * scale.

    The last two have the rank of the first. Along each dim they have one value for all indices, for
    each, or for each of some equal blocks.
    """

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
        for field, parameter in (("scales", scale), ("zero_points", zero_point)):
            if parameter:
                options.setdefault(field, {})[name] = _entry(values, parameter)
                inputs[f"{field}.{name}"] = parameter.reshape((parameter.count,))
    return inputs, options


def _entry(values: Value, parameter: Value) -> int | dict[str, Any]:
    pairs = zip(values.dims, parameter.dims, strict=True)
    groups = [1 if count == 1 or count == n else int(n // count) for n, count in pairs]
    mask = mask_of_dims(parameter.dims)
    return {"mask": mask, "groups": groups} if max(groups, default=1) > 1 else mask


def dequantized(factor: Factor, dtype: DType) -> Value:
    inputs, options = arguments(src=factor)
    return factor.values.graph.step("reorder", inputs, dtype=dtype, **options)


def factors_of(a: Value, b: Value, *, is_matmul: bool = False) -> tuple[Factor, Factor]:
    """A matmul's weights stay narrow even if its src is not."""
    first, second = _before_dequantizing(a), _before_dequantizing(b)
    if first and second and first.values.dtype.is_byte and second.values.dtype.is_byte:
        return first, second
    return Factor(a), second if is_matmul and second and a.dtype != DType.f64 else Factor(b)


def _before_dequantizing(x: Value) -> Factor | None:
    kind, inputs, options = x.origin
    if kind == "transpose" and inputs["src"].origin.kind == "reorder":
        factor = _before_dequantizing(inputs["src"])
        return factor and factor.map(lambda y: y.transpose(options["axes"]))
    if kind != "reorder" or "scales" not in options or inputs["src"].dtype.bits > 8:
        return None

    def parameter(field: str) -> Value | None:
        if field not in options:
            return None
        entry = options[field]["src"]
        mask, groups = (entry, [1] * x.rank) if isinstance(entry, int) else entry.values()
        dims = zip(dims_of_mask(mask, x.dims, field), groups, strict=True)
        return inputs[f"{field}.src"].reshape(n // size for n, size in dims)

    return Factor(inputs["src"], parameter("scales"), parameter("zero_points"))
