"""Batch, layer and group normalization."""

from collections.abc import Mapping

import numpy as np

from primd.engine.ir.problem import Problem
from primd.engine.ir.verbose import Summary, format_dims, format_image, format_number
from primd.engine.layout.dtypes import Array
from primd.engine.ops.kind import Kind
from primd.engine.ops.normalization import plans
from primd.engine.ops.normalization.grouping import Grouping, infer, is_rms
from primd.engine.reference.estimate import Estimate, of_sum, precision
from primd.schemas.ops.normalization import GroupNormalizationSpec, NormalizationSpec


def reference_statistics(
    spec: NormalizationSpec, grouping: Grouping, src: Array, x: Mapping[str, Array]
) -> tuple[Array | float, Array | float, Array]:
    """The mean, the variance and the deviation, as they broadcast to `src` of `grouping.dims`."""
    if spec.use_global_stats:
        mean, variance = (
            x[n].reshape(grouping.statistics) if n in x else 0.0 for n in ("mean", "variance")
        )
    else:
        mean = 0.0 if is_rms(spec) else grouping.average(src)
        variance = grouping.average((src - mean) ** 2)
    return mean, variance, np.sqrt(variance + float(np.float32(spec.epsilon)))


def reference(problem: Problem[NormalizationSpec], x: Mapping[str, Array]) -> dict[str, Estimate]:
    spec, dims = problem.spec, problem["src"].dims
    grouping, floats = Grouping.of(spec, dims), precision.get()
    src, src_error = (part.reshape(grouping.dims) for part in Estimate.of_input(problem, "src", x))
    mean, variance, deviation = reference_statistics(spec, grouping, src, x)
    y = (src - mean) / deviation
    input_error = src_error + src_error.max(grouping.axes, keepdims=True, initial=0)
    error = (1 + np.abs(y)) * (floats.tolerance + 2 * input_error / deviation)
    scale, shift = (
        x.get(name, np.array(default)) for name, default in (("scale", 1.0), ("shift", 0.0))
    )
    y, error = y.reshape(dims), np.where(np.isnan(error), 0, error).reshape(dims)
    scale, shift = (p.reshape(grouping.channels) if p.ndim else p for p in (scale, shift))
    results = {
        "dst": Estimate(y * scale + shift, error * np.abs(scale) + 4 * floats.ulp * np.abs(shift))
    }
    if "mean" in problem.outputs:
        results["mean"] = of_sum(grouping.average(src), grouping.average(np.abs(src)))
    if "variance" in problem.outputs:
        slack = grouping.average(input_error * (2 * np.abs(src - mean) + input_error))
        results["variance"] = Estimate(
            np.asarray(variance), floats.tolerance * variance + slack + floats.tiny
        )
    return {n: Estimate(*(part.reshape(problem[n].dims) for part in r)) for n, r in results.items()}


def summarize(problem: Problem[NormalizationSpec]) -> Summary:
    spec, dims = problem.spec, problem["src"].dims
    flags = {
        "G": spec.use_global_stats,
        "C": spec.use_scale,
        "H": spec.use_shift,
        "M": is_rms(spec),
    }
    labels = ["src", "dst"]
    if spec.scale_shift_dtype != "f32":
        labels += [name for name in ("scale", "shift") if name in problem.inputs]
    shape = format_dims(dims) if spec.kind == "layer_normalization" else format_image(dims)
    if isinstance(spec, GroupNormalizationSpec):
        separator = "_" if len(dims) > 5 else ""  # the shape then starts with a digit
        shape = f"g{spec.groups}{separator}{shape}"
    return Summary(
        shape,
        {name: name for name in labels},
        auxiliary=f"flags:{''.join(filter(flags.get, flags))} eps:{format_number(spec.epsilon)}",
        propagation="forward_inference" if spec.use_global_stats else "forward_training",
    )


BY_CHANNEL = Kind(infer, {"jit": plans.by_channel}, reference, summarize, lambda _: 6)
BY_ROW = Kind(
    infer, {"jit": plans.in_cache, "jit_passes": plans.by_row}, reference, summarize, lambda _: 6
)
