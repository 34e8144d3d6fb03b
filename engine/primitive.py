"""A created primitive: a linked plan that any number of threads may execute at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.pool import Pool
from primd.engine.cpu.runtime.program import Program
from primd.engine.ir import verbose
from primd.engine.ir.payloads import as_payload, expected_inputs
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.dtypes import Array, Dims, aligned_empty
from primd.engine.layout.memory import Memory

_FILLED_AT_ONCE = 1 << 22
_ALIGNED_BYTES = 4096  # `aligned_empty` leaves a smaller array to NumPy too


@dataclass(slots=True)
class Execution:
    outputs: dict[str, Array]
    milliseconds: float
    lines: list[str]


class Primitive:
    def __init__(self, problem: Problem[Any], plan: Plan, pool: Pool) -> None:
        self.problem, self.impl, self.lines = problem, plan.impl, plan.lines
        self.plan_bytes = plan.nbytes
        self.program = Program(plan, [*problem.free_inputs, *problem.outputs], pool)
        outputs = problem.outputs.values()
        self.memory = self.program.scratch_bytes + sum(md.nbytes for md in outputs)  # of a call
        self.output_shapes = tuple(md.wire_shape for md in outputs)
        filling = sum(md.nbytes for md in outputs if md.has_gaps) / 4
        self.nanoseconds = filling + sum(launch.nanoseconds for launch in plan.launches)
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

    def execute(self, inputs: Mapping[str, Array], *, lines: bool = False) -> Execution:
        """Checks `inputs`, and runs into new buffers."""
        start = perf_counter()
        arrays, outputs = self._buffers(inputs)
        is_sectioned = lines and self.lines.sections
        times = np.empty(len(self.program.kernels) + 1, np.int64) if is_sectioned else None
        self.program.run(arrays, times)
        milliseconds = 1e3 * (perf_counter() - start)
        logged = [] if times is None else self._section_lines(times.tolist())
        if lines and self.lines.line:
            logged.append(verbose.timed("exec", self.lines.line, milliseconds))
        return Execution(outputs, milliseconds, logged)

    def arguments(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The program's buffers: the inputs, checked, and then new outputs."""
        return self._buffers(inputs)[0]

    def _buffers(self, inputs: Mapping[str, Array]) -> tuple[list[Array], dict[str, Array]]:
        """A tiny call spends its time here, so the usual case calls no Python function."""
        if inputs.keys() != self._input_names:
            expected_inputs(self.problem, inputs)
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
