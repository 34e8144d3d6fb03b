"""The engine: from a spec to a cached primitive."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from primd.engine.cache import Cache
from primd.engine.catalog import describe, operations
from primd.engine.cpu.jit.isa import Isa, best_isa
from primd.engine.cpu.microkernels.registry import entry_points, microkernel_for
from primd.engine.cpu.runtime.budget import PlanBudget
from primd.engine.cpu.runtime.cpus import usable_cpus
from primd.engine.cpu.runtime.driver_cache import load_driver
from primd.engine.cpu.runtime.launch import Machine
from primd.engine.cpu.runtime.pool import pool_of
from primd.engine.ir import verbose
from primd.engine.ir.payloads import check_payload
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.buffers import Constant
from primd.engine.limits import DEFAULT_LIMITS, Limits
from primd.engine.planner import Implementations, Planner
from primd.engine.precomputer import Precomputer
from primd.engine.primitive import Primitive


@dataclass(slots=True)
class Creation:
    primitive: Primitive
    hit: bool
    lines: list[str]  # those of nested primitives come first


class Engine:
    def __init__(
        self,
        isa: Isa | None = None,
        threads: int | None = None,
        *,
        capacity: int = 1024,
        limits: Limits = DEFAULT_LIMITS,
        cache_dir: Path | None = None,
        flush_subnormals: bool = False,
    ) -> None:
        self.machine = Machine(isa or best_isa(), threads or usable_cpus(), PlanBudget(limits))
        self.limits = limits
        self.cache: Cache[Primitive] = Cache(
            capacity, limits.max_packed_bytes, lambda p: p.holdings
        )
        self._warm: list[Primitive] = []
        load_driver(cache_dir)
        self.pool = pool_of(self.machine.threads, flush_subnormals)
        self._precomputer = Precomputer(self.pool, limits)
        entry_points(microkernel_for(self.machine.isa), self.machine.isa)

    def close(self) -> None:
        """Frees what is cached, and stops the workers unless another engine shares them.

        Calls that are still running finish, on their own threads.
        """
        self.cache.discard_if(lambda _: True)
        self._warm.clear()
        self.pool.release()

    def warm(self) -> None:
        """Compiles the kernels that pack f32 weights of any width, so no new shape waits."""
        panel = microkernel_for(self.machine.isa).nr
        for tag, columns in itertools.product(("ab", "ba"), range(panel, 2 * panel)):
            weights = {"dims": [panel, columns], "tag": tag}
            problem = describe({"kind": "matmul", "src": [panel, panel], "weights": weights})
            self._warm.append(self.build(problem, {}))

    def cached(self, key: str) -> Creation | None:
        """A cache hit, if there is one. This never compiles, and never waits."""
        start = time.perf_counter()
        primitive = self.cache.get(key)
        if primitive is None:
            return None
        return Creation(primitive, True, verbose.created(primitive.line, start, hit=True))

    def create(self, problem: Problem[Any], constants: Mapping[str, Constant] = {}) -> Creation:
        """`constants` has the tensor for each argument that the spec binds."""
        start = time.perf_counter()
        self.check(problem)
        primitive, hit = self.cache.get_or_build(problem.id, lambda: self.build(problem, constants))
        nested = [] if hit else primitive.plan.created
        return Creation(primitive, hit, nested + verbose.created(primitive.line, start, hit=hit))

    def check(self, problem: Problem[Any]) -> None:
        limits, outputs = self.limits, problem.outputs
        limits.check("max_arguments", len(problem.free_inputs) + len(outputs), "arguments")
        size = sum(md.nbytes for md in outputs.values())
        limits.check("max_output_bytes", size, "bytes of output", next(iter(outputs), None))
        limits.check("max_work", operations(problem), "operations")

    def build(
        self,
        problem: Problem[Any],
        constants: Mapping[str, Constant],
        implementations: Implementations | None = None,
    ) -> Primitive:
        """A new primitive, outside the cache."""
        planner = Planner(self.machine, self.limits, self._precomputer)
        plan = planner.plan(problem, _by_argument(problem, constants), implementations)
        ready = planner.evaluate([buffer for buffer in plan.buffers() if buffer.is_constant])
        plan.launches = plan.launches_on(lambda buffer: ready.get(buffer, buffer))
        primitive = Primitive(problem, plan, plan.line, self.pool)
        self.limits.check("max_scratch_bytes", primitive.program.scratch_bytes, "bytes of scratch")
        return primitive


def _by_argument(problem: Problem[Any], constants: Mapping[str, Constant]) -> dict[str, Constant]:
    """Checks only their extents, as a graph may reshape one. Shapes are checked on binding."""
    bound = {x: constants[wire_name(x)] for x in problem.inputs if x not in problem.free_inputs}
    for name, constant in bound.items():
        md, array = problem.inputs[name], constant.array
        check_payload(f"constants.{wire_name(name)}", md, array.dtype, (array.size,))
        assert array.flags.c_contiguous and array.dtype == md.dtype.numpy
    return bound
