"""A created primitive: a linked plan that any number of threads may execute at once."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.pool import Pool
from primd.engine.cpu.runtime.program import Program
from primd.engine.ir import verbose
from primd.engine.ir.payloads import as_payload, check_payload, expected_inputs
from primd.engine.ir.problem import NEXT, Problem, wire_name
from primd.engine.layout.buffers import Argument
from primd.engine.layout.dtypes import Array, Dims, aligned_empty, aligned_zeros
from primd.engine.layout.memory import Memory

_FILLED_AT_ONCE = 1 << 22
_ALIGNED_BYTES = 4096  # `aligned_empty` leaves a smaller array to NumPy too


@dataclass(slots=True)
class Execution:
    outputs: dict[str, Array]
    milliseconds: float
    lines: list[str]
    batch_size: int = 0  # how many calls ran as one; 0 unless their model batches


@dataclass(slots=True)
class State:
    """A sequence's tensors. An execution updates it."""

    arrays: dict[str, Array]
    is_torn: bool = False  # an execution that writes in place has begun, and has not finished


class Primitive:
    def __init__(self, problem: Problem[Any], plan: Plan, pool: Pool) -> None:
        self.problem, self.impl, self.lines = problem, plan.impl, plan.lines
        self.plan_bytes = plan.nbytes
        used = plan.buffers() if problem.state else ()
        written = {x.name for x in used if isinstance(x, Argument)}
        self._replaced = {name: md for name, md in problem.state.items() if NEXT + name in written}
        self.writes_in_place = len(self._replaced) < len(problem.state)
        self.state_types = [(md.wire_shape, md.dtype.numpy) for md in problem.state.values()]
        following = [NEXT + name for name in self._replaced]
        arguments = [*problem.free_inputs, *problem.outputs, *problem.state, *following]
        self.program = Program(plan, arguments, pool)
        outputs = problem.outputs.values()
        self.memory = self.program.scratch_bytes + sum(md.nbytes for md in outputs)  # of a call
        self.memory += sum(md.nbytes for md in self._replaced.values())
        self.output_shapes = tuple(md.wire_shape for md in outputs)
        filling = sum(md.nbytes for md in outputs if md.has_gaps) / 4
        self.nanoseconds = filling + sum(launch.nanoseconds for launch in plan.launches)
        self.last_milliseconds = math.inf  # of its latest execution
        self._inputs = [
            (wire_name(name), md, md.wire_shape, md.dtype.numpy)
            for name, md in problem.free_inputs.items()
        ]
        self._input_names = {name for name, *_ in self._inputs}
        self._outputs = [
            (name, md, md.wire_shape, md.dtype.numpy, _allocator(md), md.has_gaps)
            for name, md in problem.outputs.items()
        ]
        constants = set(self.program.constants)
        self.mapped = {x for x in constants if x.is_mapped}  # stored tensors, read in place
        # The rest, by block. Its launches' own tables count as one, as a model has thousands.
        self.packed: dict[object, int] = {
            x: x.array.nbytes for x in constants - self.mapped if x.key
        }
        if table_bytes := sum([x.array.nbytes for x in constants if not x.key]):
            self.packed[object()] = table_bytes

    @cached_property
    def model_shape(self) -> str:
        """For the verbose line of a call of a model."""
        return verbose.model_shape(self.problem)

    def new_state(self) -> State:
        types = zip(self.problem.state, self.state_types, strict=True)
        return State({name: aligned_zeros(*x) for name, x in types})

    def execute(
        self, inputs: Mapping[str, Array], state: State | None = None, *, lines: bool = False
    ) -> Execution:
        """Checks `inputs`, and runs into new buffers. `state` has `state_types`, or is new."""
        start = perf_counter()
        arrays, outputs = self._buffers(inputs)
        is_sectioned = lines and self.lines.sections
        times = np.empty(len(self.program.kernels) + 1, np.int64) if is_sectioned else None
        if self.state_types:
            self._run_on(state or self.new_state(), arrays, times)
        else:
            self.program.run(arrays, times)
        self.last_milliseconds = milliseconds = 1e3 * (perf_counter() - start)
        logged = [] if times is None else self._section_lines(times.tolist())
        if lines and self.lines.line:
            logged.append(verbose.timed("exec", self.lines.line, milliseconds))
        return Execution(outputs, milliseconds, logged)

    def arguments(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The program's buffers: the inputs, checked, then new outputs, and any new state."""
        state = self.new_state().arrays | {NEXT + x: y for x, y in self._replacements().items()}
        return [*self._buffers(inputs)[0], *state.values()]

    def restart(self, arguments: list[Array]) -> None:
        """Zeroes any state that a run on `arguments` has changed, so that each is a first call."""
        first = len(self.problem.free_inputs) + len(self.output_shapes)
        for state in arguments[first:] if self.writes_in_place else ():
            state.reshape(-1).view(np.uint8).fill(0)

    def _run_on(self, state: State, arrays: list[Array], times: Array | None) -> None:
        replacements = self._replacements()
        checkpoint()
        state.is_torn = self.writes_in_place
        self.program.run([*arrays, *state.arrays.values(), *replacements.values()], times)
        state.arrays.update(replacements)
        state.is_torn = False

    def _replacements(self) -> dict[str, Array]:
        mds = self._replaced.items()
        return {name: aligned_empty(md.wire_shape, md.dtype.numpy) for name, md in mds}

    def _buffers(self, inputs: Mapping[str, Array]) -> tuple[list[Array], dict[str, Array]]:
        """A tiny call spends its time here, so the usual case calls no Python function."""
        if inputs.keys() != self._input_names:
            for name, md in expected_inputs(self.problem, inputs).items():
                check_payload(name, md, inputs[name].dtype, inputs[name].shape)
        arrays, outputs = [], {}
        for name, md, shape, dtype in self._inputs:
            x = inputs[name]
            is_ready = x.shape == shape and x.dtype is dtype and x.flags.c_contiguous
            arrays.append(x if is_ready else as_payload(name, md, x))
        for name, md, shape, dtype, allocate, has_gaps in self._outputs:
            output = outputs[name] = allocate(shape, dtype)
            around = as_payload(name, md, inputs[name]) if name in inputs else None
            if has_gaps:
                _fill(output.reshape(-1), around)
            arrays.append(output)
        return arrays, outputs

    def _section_lines(self, nanoseconds: list[int]) -> list[str]:
        return [
            verbose.timed("exec", x.line, (nanoseconds[x.stop] - nanoseconds[x.start]) / 1e6)
            for x in self.lines.sections
        ]


def _allocator(md: Memory) -> Callable[[Dims, np.dtype[Any]], Array]:
    return np.empty if md.nbytes < _ALIGNED_BYTES else aligned_empty


def _fill(output: Array, around: Array | None) -> None:
    for start in range(0, output.size, _FILLED_AT_ONCE):
        checkpoint()
        part = slice(start, min(start + _FILLED_AT_ONCE, output.size))
        output[part] = 0 if around is None else around.reshape(-1)[part]
