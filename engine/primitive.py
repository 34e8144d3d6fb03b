"""A created primitive: a linked plan that any number of threads may execute at once."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from primd.engine.cancellation import checkpoint
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.pool import Pool
from primd.engine.cpu.runtime.program import Program
from primd.engine.ir import verbose
from primd.engine.ir.payloads import as_payload, expected_inputs
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, aligned_empty

_FILLED_AT_ONCE = 1 << 22


@dataclass(slots=True)
class Execution:
    outputs: dict[str, Array]
    milliseconds: float
    lines: list[str]


class Primitive:
    def __init__(self, problem: Problem[Any], plan: Plan, line: str, pool: Pool) -> None:
        self.problem, self.plan = problem, plan
        self.line = line  # the body of its verbose lines; empty if its parts speak for it
        self.program = Program(plan, [*problem.free_inputs, *problem.outputs], pool)
        outputs = problem.outputs.values()
        self.memory = self.program.scratch_bytes + sum(md.nbytes for md in outputs)  # of a call
        filling = sum(md.nbytes for md in outputs if md.has_gaps) / 4
        self.nanoseconds = filling + sum(launch.nanoseconds for launch in plan.launches)
        self._inputs = {wire_name(name): md for name, md in problem.free_inputs.items()}
        buffers = (buffer for launch in plan.launches for buffer in launch.buffers)
        constants = {buffer for buffer in buffers if isinstance(buffer, Constant)}
        self.holdings: dict[object, int] = {c: c.array.nbytes for c in constants if not c.borrowed}
        self.borrowed = [c for c in constants if c.borrowed]

    def execute(self, inputs: Mapping[str, Array], *, lines: bool = False) -> Execution:
        """Checks `inputs`, and runs into new buffers."""
        start = time.perf_counter()
        arrays = self.arguments(inputs)
        sections = self.plan.sections if lines else []
        times = np.empty(len(self.plan.launches) + 1, np.int64) if sections else None
        self.program.run(arrays, times)
        milliseconds = 1e3 * (time.perf_counter() - start)
        clock = [] if times is None else times.tolist()
        timed = [(s.line, (clock[s.stop] - clock[s.start]) / 1e6) for s in sections]
        timed += [(self.line, milliseconds)] if lines and self.line else []
        outputs = dict(zip(self.problem.outputs, arrays[len(self._inputs) :], strict=True))
        return Execution(outputs, milliseconds, [verbose.timed("exec", *entry) for entry in timed])

    def arguments(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The program's buffers: the inputs, checked, and then new outputs."""
        if inputs.keys() != self._inputs.keys():
            expected_inputs(self.problem, inputs)
        arrays = [as_payload(name, md, inputs[name]) for name, md in self._inputs.items()]
        for name, md in self.problem.outputs.items():
            output = aligned_empty(md.shape, md.dtype.numpy)
            around = as_payload(name, md, inputs[name]) if name in inputs else None
            if md.has_gaps:
                _fill(output.reshape(-1), around)
            arrays.append(output)
        return arrays


def _fill(output: Array, around: Array | None) -> None:
    for start in range(0, output.size, _FILLED_AT_ONCE):
        checkpoint()
        part = slice(start, min(start + _FILLED_AT_ONCE, output.size))
        output[part] = 0 if around is None else around.reshape(-1)[part]
