"""Generated inputs, for timing and checking a problem without the caller's data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, DType, aligned_empty
from primd.engine.layout.memory import Memory
from primd.schemas.ops.views import ViewSpec
from primd.schemas.wire import as_bytes

_CHUNK = 1 << 20
_BYTE_SPREAD = 74  # the standard deviation of a random byte


def sample_inputs(problem: Problem[Any], seed: int = 0) -> dict[str, Array]:
    """A valid payload for each input that is not bound."""
    random = np.random.default_rng(seed)
    parts = (problem.forward or problem).parts
    lookups = [step for step in parts if "indices" in step.inputs]
    extent = min((step["src"].dims[step.spec.axis] for step in lookups), default=0)
    samples, roles = {}, roles_of(problem)
    for name, md in problem.free_inputs.items():
        role = roles.get(name, name)
        is_index = role == "indices" or may_reach_a_lookup(problem, md)
        samples[wire_name(name)] = _sample(md, role, extent if is_index else 0, random)
        if role == "lengths":  # every key, or every step, exists
            lengths = (_full_length(x) for x in parts if "lengths" in x.inputs)
            samples[name].fill(min([*lengths, md.dtype.largest]))
        elif md.dtype.bits > 8 and (factor := _recurrent_factor(parts, role)):
            samples[name] *= np.array(factor, md.dtype.numpy)
    return samples


def may_reach_a_lookup(problem: Problem[Any], md: Memory) -> bool:
    """In a graph, any s32 or s64 input may become indices, by way of other steps."""
    return problem.spec.kind == "graph" and md.dtype in (DType.s32, DType.s64)


def initial_state(problem: Problem[Any]) -> dict[str, Array]:
    return {name: np.zeros(md.wire_shape, md.dtype.numpy) for name, md in problem.state.items()}


def is_weights(role: str) -> bool:
    """Whether it is weights, or their scales or zero points: what a service would bind."""
    return role.removeprefix("scales.").removeprefix("zero_points.").startswith("weights")


def split_weights(
    problem: Problem[Any], samples: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Constant]]:
    """The samples that each call sends, and those to bind."""
    roles = roles_of(problem)
    weights = {
        name: Constant(sample, f"sample {problem.id} {name}")
        for name, sample in samples.items()
        if is_weights(roles.get(name, name))
    }
    return {name: x for name, x in samples.items() if name not in weights}, weights


def _full_length(problem: Problem[Any]) -> int:
    return problem["key"].dims[2] if "key" in problem.inputs else problem["src_layer"].dims[0]


def _recurrent_factor(parts: list[Problem[Any]], role: str) -> float:
    """Keeps an rnn's gates from saturating, and its steps from magnifying each other's errors.

    Floats take the factor themselves, and integers leave it to their scales. 0 stands for none.
    """
    name = role.removeprefix("scales.")
    md = next((x[name] for x in parts if x.spec.kind == "rnn" and role in x.inputs), None)
    is_scales = name != role
    if md is None or md.dtype.is_integer != is_scales:
        return 0
    spread = _BYTE_SPREAD if md.dtype.is_integer else 1
    is_matrix = name in ("weights_layer", "weights_iter", "weights_projection")
    return 1 / spread / math.sqrt(md.dims[2] if is_matrix else 1)


def roles_of(problem: Problem[Any]) -> dict[str, str]:
    """The argument, such as "weights", that each value of a graph is first used as.

    A value that goes into a view takes the role of the view's result. So do lengths that are
    converted, sorted or gathered on their way.
    """
    roles: dict[str, str] = {}
    for step, names, _ in reversed(() if problem.forward else problem.steps):
        if isinstance(step.spec, ViewSpec):
            roles[names["src"]] = roles.get(names.get("dst", ""), "src")
        else:
            is_lengths = roles.get(names.get("dst", "")) == "lengths" and "src" in names
            read = {name: argument for argument, name in reversed(list(names.items()))}
            roles |= {x: role for x, role in read.items() if roles.get(x) != "lengths"}
            roles |= {names["src"]: "lengths"} if is_lengths else {}
    return roles


def _sample(md: Memory, role: str, extent: int, random: np.random.Generator) -> Array:
    payload = aligned_empty(md.shape, md.dtype.element)
    for start in range(0, payload.size, _CHUNK):
        checkpoint()
        part = payload.reshape(-1)[start : start + _CHUNK]
        part[:] = _values(md.dtype, role, extent, random, part.size)
    return as_bytes(payload) if md.dtype.is_sent_as_bytes else payload


def _values(dtype: DType, role: str, extent: int, random: np.random.Generator, count: int) -> Array:
    """Unless `extent` is 0, they are indices below it."""
    if dtype == DType.e8m0:
        return random.choice(np.float32(2) ** np.arange(-2, 2, dtype=np.float32), count)
    if dtype.bits == 4 and dtype.is_integer:
        return random.integers(*dtype.limits, count, np.int8, endpoint=True)
    if role.startswith("scales.") or role == "variance":
        return random.uniform(0.5, 1.5, count)
    if extent:
        return random.integers(0, min(extent, dtype.limits[1]), count)
    if role.startswith("zero_points."):
        return random.integers(0 if dtype == DType.u8 else -8, 8, count)
    if dtype == DType.boolean:
        return random.integers(0, 2, count)
    if dtype.is_integer:
        low = 0 if dtype == DType.u8 else -128
        return random.integers(low, low + 256, count, np.int16)
    return random.standard_normal(count, np.float64 if dtype == DType.f64 else np.float32)
