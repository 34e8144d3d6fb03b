"""A graph with named dims. It owns a plan for each of the sizes that it was lately called with."""

from collections.abc import Callable
from typing import Any

from primd.engine.cache import Cache
from primd.engine.ir.problem import Problem
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Dims
from primd.engine.limits import Limits
from primd.engine.primitive import Primitive

MAX_PLANS = 64


class Model:
    """Its plans share their packed weights, and together keep to the limits of a single plan."""

    def __init__(self, problem: Problem[Any], impl: str, limits: Limits) -> None:
        self.problem, self.impl, self._limits = problem, impl, limits
        self.plans: Cache[Primitive] = Cache(MAX_PLANS, limits.max_packed_bytes, lambda x: x.packed)

    def plan(self, sizes: Dims, build: Callable[[], Primitive]) -> tuple[Primitive, bool]:
        """The plan for `sizes`, which go as `problem.dim_names`; and whether it was there."""
        found = self.plans.get_or_build(sizes, build)
        total = 0
        for key, primitive in reversed(self.plans.items()):
            total += primitive.plan.nbytes
            if total > self._limits.max_plan_bytes:
                self.plans.discard(key)
        return found

    @property
    def packed(self) -> dict[Constant, int]:
        return {x: size for _, plan in self.plans.items() for x, size in plan.packed.items()}

    @property
    def mapped(self) -> set[Constant]:
        return {x for _, plan in self.plans.items() for x in plan.mapped}
