"""The engine: from a spec to a cached primitive."""

import copy
import itertools
import time
import weakref
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from primd.engine.cache import Cache
from primd.engine.catalog import describe, operations
from primd.engine.cpu.jit.isa import Isa, best_isa, emulated
from primd.engine.cpu.microkernels.registry import entry_points, microkernel_for
from primd.engine.cpu.runtime.budget import PlanBudget
from primd.engine.cpu.runtime.cpus import usable_cpus
from primd.engine.cpu.runtime.driver_cache import load_driver
from primd.engine.cpu.runtime.launch import Machine
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.pool import pool_of
from primd.engine.importers.source import Reading, Source, needs_values
from primd.engine.importers.spec import SpecSource, at_sizes
from primd.engine.ir import verbose
from primd.engine.ir.payloads import checked_constant
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.ir.sizes import Inputs, at_these_sizes, needs_sizes
from primd.engine.layout.buffers import Constant, Tensor
from primd.engine.layout.dtypes import Array, Dims
from primd.engine.limits import DEFAULT_LIMITS, Limits
from primd.engine.model import Model
from primd.engine.planner import Implementations, Planner
from primd.engine.precomputer import Load, Precomputer
from primd.engine.primitive import Primitive
from primd.schemas.errors import Refusal

_NOT_KEPT: Cache[Tensor] = Cache(0)


@dataclass(slots=True)
class Creation:
    created: Primitive | Model  # a model, if no inputs gave sizes to its named dims
    hit: bool
    own_lines: list[str]

    @property
    def lines(self) -> list[str]:
        """Its `create` lines, after those of any nested primitives."""
        if self.hit or isinstance(self.created, Model):
            return self.own_lines
        return self.created.lines.created + self.own_lines

    @property
    def dispatch(self) -> list[str]:
        return [] if isinstance(self.created, Model) else self.created.lines.dispatch

    @property
    def primitive(self) -> Primitive:
        if isinstance(self.created, Model):
            raise needs_sizes(self.created.problem)
        return self.created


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
        self.cache: Cache[Primitive | Model] = Cache(
            capacity, limits.max_packed_bytes, lambda entry: entry.packed
        )
        # The models in the cache, and those whose first plan is being made.
        self._models: weakref.WeakValueDictionary[str, Model] = weakref.WeakValueDictionary()
        self._warm: list[Primitive] = []  # held so that their kernels stay loaded
        load_driver(cache_dir)
        self.pool = pool_of(self.machine.threads, flush_subnormals)
        self._precomputer = Precomputer(self.pool, limits)

    def close(self) -> None:
        """Frees what is cached, and stops the workers unless another engine shares them.

        Calls that are still running finish, on their own threads.
        """
        self.cache.clear()
        self._warm.clear()
        self.pool.release()

    def emulating(self, isa: Isa) -> "Engine":
        """A copy whose `build` plans as a CPU with `isa` would, in this CPU's instructions."""
        other = copy.copy(self)
        other.machine = replace(self.machine, isa=emulated(isa.name, *isa.extras))
        return other

    def warm(self) -> None:
        """Compiles what packs and multiplies f32 weights of any width, so that no shape waits."""
        isa = self.machine.isa
        microkernel = microkernel_for(isa)
        widths = range(microkernel.nr, 2 * microkernel.nr, isa.lanes)
        for columns in widths:
            entry_points(microkernel, isa, columns, range(1, microkernel.mr + 1))
        for tag, columns in itertools.product(("ab", "ba"), range(widths.start, widths.stop)):
            weights = {"dims": [microkernel.nr, columns], "tag": tag}
            problem = describe({"kind": "matmul", "src": [8, microkernel.nr], "weights": weights})
            self._warm.append(self.build(problem, {}))

    def find(
        self, problem: Problem[Any], inputs: Inputs | None = None, *, lines: bool = True
    ) -> Creation | None:
        """A cache hit, if there is one. This never compiles, and never waits."""
        start = time.perf_counter()
        entry = self.cache.get(problem.id)
        if isinstance(entry, Model):
            found = entry if inputs is None else entry.find(inputs)
            return Creation(found, True, []) if found else None
        if entry is None:
            return None
        return _timed(entry, start, hit=True) if lines else Creation(entry, True, [])

    def discard_readers(self, stale: Set[Constant]) -> None:
        """Forgets each plan that reads one of these stored tensors in place."""
        self.cache.discard_if(lambda entry: not stale.isdisjoint(entry.mapped))
        for reference in self._models.valuerefs():
            if model := reference():  # which a running call has kept alive
                model.plans.discard_if(lambda primitive: not stale.isdisjoint(primitive.mapped))

    def create(
        self,
        problem: Problem[Any],
        constants: Mapping[str, Constant] = {},
        inputs: Inputs | None = None,
    ) -> Creation:
        """`constants` has the tensor for each bound argument. `inputs` give the named dims."""
        if problem.dim_names:
            return self.create_model(SpecSource(problem, constants, self.limits), inputs)
        start = time.perf_counter()
        self.check(problem)
        primitive, hit = self.cache.get_or_build(problem.id, lambda: self.build(problem, constants))
        assert isinstance(primitive, Primitive)
        return _timed(primitive, start, hit=hit)

    def sized(self, problem: Problem[Any], sizes: Dims) -> Problem[Any]:
        """The problem with these sizes for its named dims, checked."""
        by_name = dict(zip(problem.dim_names, sizes, strict=True))
        try:
            problem = at_sizes(problem, by_name, self.limits)
            self.check(problem)
        except Refusal as refusal:
            raise at_these_sizes(refusal, by_name.items()) from None
        return problem

    def check(self, problem: Problem[Any], work: int | None = None) -> None:
        """Refuses a problem that is over a limit. `work` is its operations, if already counted."""
        limits, outputs = self.limits, problem.outputs
        self._check_argument_count(problem)
        if problem.dim_names:  # the rest waits for their sizes
            return
        size = sum(md.nbytes for md in outputs.values())
        limits.check("max_output_bytes", size, "bytes of output", next(iter(outputs), None))
        size = sum(md.nbytes for md in problem.state.values())
        limits.check("max_state_bytes", size, "bytes of state", "state")
        limits.check("max_work", operations(problem) if work is None else work, "operations")

    def build(
        self,
        problem: Problem[Any],
        constants: Mapping[str, Constant],
        implementations: Implementations | None = None,
    ) -> Primitive:
        """A new primitive, outside the cache."""
        bound = {
            name: checked_constant(wire_name(name), md, constants[wire_name(name)])
            for name, md in problem.bound_inputs.items()
        }
        planner = self.planner(bound.__getitem__)
        return self.link(problem, planner.plan(problem, bound, implementations), planner)

    def planner(self, load: Load, derived: Cache[Tensor] = _NOT_KEPT) -> Planner:
        return Planner(self.machine, self.limits, self._precomputer, load, derived)

    def link(self, problem: Problem[Any], plan: Plan, planner: Planner) -> Primitive:
        ready = planner.evaluate([buffer for buffer in plan.buffers() if buffer.is_constant])
        plan.launches = plan.launches_on(lambda buffer: ready.get(buffer, buffer))
        primitive = Primitive(problem, plan, self.pool)
        self.limits.check("max_scratch_bytes", primitive.program.scratch_bytes, "bytes of scratch")
        return primitive

    def evaluate(self, load: Load, part: Reading) -> Array:
        """The one output of a part of a model that reads only constants."""
        for name in part.problem.inputs.keys() - part.constants.keys():
            raise needs_values(name)
        planner = self.planner(load)
        plan = planner.plan(*part)
        primitive = self.link(replace(part.problem, inputs={}), plan, planner)
        (result,) = primitive.execute({}).outputs.values()
        return result

    def create_model(self, source: Source, inputs: Inputs | None = None) -> Creation:
        """A model enters the cache only after a plan, so a refused call evicts nothing."""
        problem = source.problem
        self._check_argument_count(problem)
        new = Model(source, f"jit:{self.machine.isa.name}", self.limits)
        model = self._models.setdefault(problem.id, new)
        if inputs is None:
            model.warm(self, source)
            return Creation(model, self._keep(model), [])
        primitive, hit = model.plan(self, source, inputs)
        self._keep(model)
        return Creation(primitive, hit, [])

    def _check_argument_count(self, problem: Problem[Any]) -> None:
        count = len(problem.free_inputs) + len(problem.outputs)
        self.limits.check("max_arguments", count, "arguments")

    def _keep(self, model: Model) -> bool:
        """Caches the model, and counts its bytes anew. Returns whether it was cached before."""
        was_cached = self.cache.peek(model.problem.id) is model
        self.cache.misses += not was_cached
        self.cache.put(model.problem.id, model)
        return was_cached


def _timed(primitive: Primitive, start: float, *, hit: bool) -> Creation:
    line = primitive.lines.line
    return Creation(
        primitive, hit, verbose.created(line, verbose.milliseconds_since(start), hit=hit)
    )
