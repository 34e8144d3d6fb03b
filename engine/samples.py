"""Generated inputs, for timing and checking a problem without the caller's data."""

from typing import Any

import numpy as np

from engine.core.dtypes import Array, DType, aligned_empty
from engine.core.memory import Memory
from engine.core.problem import Problem, wire_name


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
    if name.startswith("scales.") or name == "variance":
        payload[...] = random.uniform(0.5, 1.5, md.shape)
    elif extent:
        payload[...] = random.integers(0, min(extent, np.iinfo(md.dtype.numpy).max), md.shape)
    elif name.startswith("zero_points."):
        payload[...] = random.integers(0 if md.dtype == DType.u8 else -8, 8, md.shape)
    elif md.dtype.is_integer:
        low = 0 if md.dtype == DType.u8 else -128
        payload[...] = random.integers(low, low + 256, md.shape, np.int16)
    else:
        payload[...] = random.standard_normal(md.shape, np.float32)
    return payload
