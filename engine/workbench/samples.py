"""Generated inputs, for timing and checking a problem without the caller's data."""

from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.dtypes import Array, DType, aligned_empty
from primd.engine.layout.memory import Memory
from primd.schemas.ops.views import ViewSpec
from primd.schemas.wire import as_bytes

_CHUNK = 1 << 20


def sample_inputs(problem: Problem[Any], seed: int = 0) -> dict[str, Array]:
    """A valid payload for each input that is not bound."""
    random = np.random.default_rng(seed)
    lookups = [step for step in problem.parts if "indices" in step.inputs]
    extent = min((step["src"].dims[step.spec.axis] for step in lookups), default=0)
    samples, roles = {}, roles_of(problem)
    for name, md in problem.free_inputs.items():
        role = roles.get(name, name)
        # In a graph, any s32 or s64 input may reach a gather, by way of other steps.
        is_index = role == "indices" or (problem.steps and md.dtype in (DType.s32, DType.s64))
        samples[wire_name(name)] = _sample(md, role, extent if is_index else 0, random)
        if role == "lengths":  # every key exists
            keys = (x["key"].dims[2] for x in problem.parts if "lengths" in x.inputs)
            samples[name].fill(min(*keys, md.dtype.largest))
    return samples


def roles_of(problem: Problem[Any]) -> dict[str, str]:
    """The argument, such as "weights", that each value of a graph is first used as.

    A value that goes into a view takes the role of the view's result.
    """
    roles: dict[str, str] = {}
    for step, names, _ in reversed(problem.steps):
        if isinstance(step.spec, ViewSpec):
            roles[names["src"]] = roles.get(names.get("dst", ""), "src")
        else:
            roles |= {name: argument for argument, name in reversed(list(names.items()))}
    return roles


def _sample(md: Memory, name: str, extent: int, random: np.random.Generator) -> Array:
    payload = aligned_empty(md.shape, md.dtype.element)
    for start in range(0, payload.size, _CHUNK):
        checkpoint()
        part = payload.reshape(-1)[start : start + _CHUNK]
        part[:] = _values(md.dtype, name, extent, random, part.size)
    return as_bytes(payload) if md.dtype.is_sent_as_bytes else payload


def _values(dtype: DType, name: str, extent: int, random: np.random.Generator, count: int) -> Array:
    if dtype == DType.e8m0:
        return random.choice(np.float32(2) ** np.arange(-2, 2, dtype=np.float32), count)
    if dtype.bits == 4 and dtype.is_integer:
        return random.integers(*dtype.limits, count, np.int8, endpoint=True)
    if name.startswith("scales.") or name == "variance":
        return random.uniform(0.5, 1.5, count)
    if extent:
        return random.integers(0, min(extent, dtype.limits[1]), count)
    if name.startswith("zero_points."):
        return random.integers(0 if dtype == DType.u8 else -8, 8, count)
    if dtype == DType.boolean:
        return random.integers(0, 2, count)
    if dtype.is_integer:
        low = 0 if dtype == DType.u8 else -128
        return random.integers(low, low + 256, count, np.int16)
    return random.standard_normal(count, np.float64 if dtype == DType.f64 else np.float32)
