"""Generated inputs, for timing and checking a problem without the caller's data."""

from typing import Any

import numpy as np

from engine.core.dtypes import Array, DType, aligned_empty
from engine.core.memory import Memory
from engine.core.problem import Problem, wire_name


def sample_inputs(problem: Problem[Any], seed: int = 0) -> dict[str, Array]:
    """A valid payload for each input that is not bound."""
    random = np.random.default_rng(seed)
    return {
        wire_name(name): _sample(md, *role_of(problem, name), random)
        for name, md in problem.free_inputs.items()
    }


def role_of(problem: Problem[Any], name: str) -> tuple[Problem[Any], str]:
    """The primitive that reads an input, and as which argument. In a graph, that is a step."""
    if not problem.steps:
        return problem, name
    for step, entry in zip(problem.steps, problem.spec.steps, strict=True):
        for argument, value in entry["args"].items():
            if value == name:
                return step, argument
    return problem, ""


def _sample(md: Memory, problem: Problem[Any], name: str, random: np.random.Generator) -> Array:
    payload = aligned_empty(md.shape, md.dtype.numpy)
    if name.startswith("scales.") or name == "variance":
        payload[...] = random.uniform(0.5, 1.5, md.shape)
    elif name == "indices":
        extent = min(problem["src"].dims[problem.spec.axis], np.iinfo(md.dtype.numpy).max)
        payload[...] = random.integers(0, max(extent, 1), md.shape)
    elif name.startswith("zero_points."):
        payload[...] = random.integers(-8, 8, md.shape)
    elif md.dtype.is_integer:
        low = 0 if md.dtype == DType.u8 else -128
        payload[...] = random.integers(low, low + 256, md.shape, np.int16)
    else:
        payload[...] = random.standard_normal(md.shape, np.float32)
    return payload
