"""From a problem to a plan: tries its kind's implementations, fastest first."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

from primd.engine.cache import Cache
from primd.engine.catalog import KINDS
from primd.engine.cpu.runtime.launch import Machine
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.ir import verbose
from primd.engine.ir.problem import Problem
from primd.engine.layout.buffers import Argument, Buffer, Constant, Tensor
from primd.engine.limits import Limits
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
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
        kind = KINDS[problem.spec.kind]
        build = Builder(self, problem, constants)
        for name in problem.outputs:
            build.zero_padding(build[name])
        plan = build.plan
        declined: dict[str, str] = {}
        for name, implementation in (implementations or kind.implementations).items():
            plan.impl = f"{name}:{self.machine.isa.name}"
            try:
                if any(md.count for md in problem.outputs.values()):
                    implementation(build)
                break
            except Declined as reason:
                declined |= {plan.impl: str(reason)} if reason.args else {}
        else:
            reasons = "; ".join(f"{impl}: {reason}" for impl, reason in declined.items())
            raise Unsupported(f"no implementation takes this problem ({reasons})")
        plan.nbytes = build.machine.budget.spent
        _add_verbose_lines(plan, problem, kind.summarize(problem), declined, build.notes)
        return plan

    def nested(self, problem: Problem[Any], constants: Collection[str]) -> tuple[Plan, list[str]]:
        """A plan for any buffers, of which these are constant; and the lines of its creation."""
        start, key = time.perf_counter(), (problem.structure, *constants)
        if plan := self._nested.get(key):
            return plan, verbose.created(plan.line, start, hit=True)
        placeholders = {name: Argument(name, is_constant=True) for name in constants}
        plan = self._nested[key] = self.plan(problem, placeholders)
        return plan, plan.created + verbose.created(plan.line, start, hit=False)

    def evaluate(self, buffers: Collection[Buffer]) -> dict[Buffer, Constant]:
        return self._precomputer.evaluate(buffers, self._load)


def _add_verbose_lines(
    plan: Plan,
    problem: Problem[Any],
    summary: verbose.Summary,
    declined: Mapping[str, str],
    notes: list[str],
) -> None:
    kind, body = problem.spec.kind, verbose.body(problem, plan.impl, summary)
    for impl, reason in declined.items():
        plan.dispatch.append(verbose.dispatch(kind, body.replace(plan.impl, impl, 1), reason))
    kernels = " ".join({launch.kernel.name: None for launch in plan.launches})
    chosen = f"chosen: runs {kernels or 'no kernel'}"
    plan.dispatch += [verbose.dispatch(kind, body, note) for note in (*notes, chosen)]
    if summary.has_line:  # whose time includes that of its sections
        plan.line = body
        plan.sections = [x._replace(line=verbose.nested(x.line)) for x in plan.sections]
