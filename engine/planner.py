"""From a problem to a plan: tries its kind's implementations, fastest first."""

from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import nullcontext
from typing import Any

from primd.engine.cache import Cache
from primd.engine.catalog import kind_of
from primd.engine.cpu.microkernels.products import REDUCED_RANGE, has_saturating_byte_dot
from primd.engine.cpu.runtime.launch import Machine
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.ir.plan_lines import Choice, PlanLines
from primd.engine.ir.problem import Problem
from primd.engine.layout.buffers import Argument, Buffer, Constant, Deferred, Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.limits import Limits
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.ops.lowering.computed_scales import computed_scales
from primd.engine.ops.lowering.narrow_types import widened_arguments
from primd.engine.precomputer import Load, Precomputer
from primd.schemas.errors import Unsupported

Implementations = Mapping[str, Callable[[Builder[Any]], None]]


class Planner:
    """Serves one creation. Nested primitives are no cache entries: they go into its one plan."""

    def __init__(
        self,
        machine: Machine,
        limits: Limits,
        precomputer: Precomputer,
        load: Load,
        derived: Cache[Tensor],
    ) -> None:
        """`derived` remembers how constants are packed. A model's shapes share one."""
        self.machine, self.limits, self.derived = machine, limits, derived
        self._precomputer, self._load = precomputer, load
        self._nested: dict[Hashable, Plan] = {}

    def plan(
        self,
        problem: Problem[Any],
        constants: Mapping[str, Buffer],
        implementations: Implementations | None = None,
    ) -> Plan:
        """`constants` has the buffer of each input that is known before any call."""
        kind = kind_of(problem)
        build = Builder(self, problem, constants)
        # A graph, or an implementation that the caller gives, only nests other primitives, and
        # each of those converts its own arguments.
        only_nests = implementations is not None or problem.steps
        is_narrow = not only_nests and min(dtype.bits for dtype in problem.dtypes) <= 8
        with widened_arguments(build) if is_narrow else nullcontext():
            for name in problem.outputs:
                if build[name].md.dtype.bits != 4:
                    build.zero_padding(build[name])
            with computed_scales(build) if is_narrow else nullcontext():
                declined = self._implement(build, implementations or kind.implementations)
        plan = build.plan
        plan.nbytes = build.machine.budget.spent
        kernels = " ".join({launch.kernel.name: None for launch in plan.launches})
        choice = Choice(problem, kind.summarize, plan.impl, declined, build.notes, kernels)
        plan.lines = PlanLines(choice, build.nested)
        return plan

    def _implement(self, build: Builder[Any], implementations: Implementations) -> dict[str, str]:
        """Plans with the first implementation that accepts. Returns why earlier ones declined."""
        declined: dict[str, str] = {}
        for name, implementation in implementations.items():
            build.plan.impl = f"{name}:{self.machine.isa.name}"
            try:
                if any(build[x].md.count for x in build.problem.outputs if x in build.tensors):
                    implementation(build)
                return declined
            except Declined as reason:
                declined |= {build.plan.impl: str(reason)} if reason.args else {}
        reasons = "; ".join(f"{impl}: {reason}" for impl, reason in declined.items())
        raise Unsupported(f"no implementation takes this problem ({reasons})")

    def nested(self, problem: Problem[Any], constants: Mapping[str, Buffer]) -> tuple[Plan, bool]:
        """A plan for any buffers that are like `constants`; and whether it was made before."""
        is_reduced = self.has_reduced_range(problem, constants.get("weights"))
        key = (problem.structure, is_reduced, *constants)
        if plan := self._nested.get(key):
            return plan, True
        placeholders = {x: Argument(x, True, is_reduced and x == "weights") for x in constants}
        plan = self._nested[key] = self.plan(problem, placeholders)
        return plan, False

    def has_reduced_range(self, problem: Problem[Any], weights: Buffer | None) -> bool:
        """Whether they are bound s8 within +-`REDUCED_RANGE`, on a CPU that gains from it."""
        if weights is None or problem["weights"].dtype != DType.s8:
            return False
        if isinstance(weights, Argument):
            return weights.has_reduced_range
        return (
            isinstance(weights, Constant | Deferred)
            and has_saturating_byte_dot(self.machine.isa)
            and self._precomputer.largest_byte(weights, self._load) <= REDUCED_RANGE
        )

    def evaluate(self, buffers: Collection[Buffer]) -> dict[Buffer, Constant]:
        return self._precomputer.evaluate(buffers, self._load)
