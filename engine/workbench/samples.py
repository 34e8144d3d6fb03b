"""Generated inputs, for timing and checking a problem without the caller's data."""

from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.dtypes import Array, DType, aligned_empty
from primd.engine.layout.memory import Memory

_CHUNK = 1 << 20


def sample_inputs(problem: Problem[Any], seed: int = 0) -> dict[str, Array]:
    """A valid payload for each input that is not bound."""
    random = np.random.default_rng(seed)
    gathers = [step for step in problem.steps or [problem] if step.spec.kind == "gather"]
    extent = min((step["src"].dims[step.spec.axis] for step in gathers), default=0)
    samples = {}
    for name, md in problem.free_inputs.items():
        role = role_of(problem, name)
        # In a graph, any s32 input may reach a gather, by way of other steps.
        is_index = role == "indices" or (problem.steps and md.dtype == DType.s32)
        samples[wire_name(name)] = _sample(md, role, extent if is_index else 0, random)
    return samples


def role_of(problem: Problem[Any], name: str) -> str:
    """The argument that an input is. In a graph, that is an argument of a step."""
    steps = problem.spec.steps if problem.steps else ()
    return next(
        (role for step in steps for role, value in step["args"].items() if value == name), name
    )


def _sample(md: Memory, name: str, extent: int, random: np.random.Generator) -> Array:
    payload = aligned_empty(md.shape, md.dtype.numpy)
    for start in range(0, payload.size, _CHUNK):
        checkpoint()
        part = payload.reshape(-1)[start : start + _CHUNK]
        part[:] = _values(md.dtype, name, extent, random, part.size)
    return payload


def _values(dtype: DType, name: str, extent: int, random: np.random.Generator, count: int) -> Array:
    if name.startswith("scales.") or name == "variance":
        return random.uniform(0.5, 1.5, count)
    if extent:
        return random.integers(0, min(extent, np.iinfo(dtype.numpy).max), count)
    if name.startswith("zero_points."):
        return random.integers(0 if dtype == DType.u8 else -8, 8, count)
    if dtype.is_integer:
        low = 0 if dtype == DType.u8 else -128
        return random.integers(low, low + 256, count, np.int16)
    return random.standard_normal(count, np.float32)
