"""Constants that a plan derives from others: packed weights, tables and folded steps.

Planning only describes them. They are computed when the plan is linked, once their sizes have been
checked, so one plan can serve every layer of a shape whatever its weights.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from primd.engine.cpu.runtime.plan import Plan
from primd.engine.layout.buffers import Buffer, Scratch
from primd.engine.layout.cached import cached_property
from primd.engine.layout.memory import Memory


class Precomputation:
    """`plan` writes `results`. Their content follows from `recipe` and the keys of `sources`."""

    def __init__(
        self,
        recipe: str,
        sources: Sequence[Buffer],
        plan: Callable[[], Plan],
        results: Mapping[Scratch, Memory],
    ) -> None:
        self.recipe, self.sources, self._plan, self.results = recipe, sources, plan, results
        content = " ".join([recipe, *[source.key for source in sources]])
        self.key = hashlib.sha256(content.encode()).hexdigest()

    @cached_property
    def plan(self) -> Plan:
        """Made late: at a model's later shapes, the results are there already."""
        return self._plan()

    def outputs(self) -> list["Precomputed"]:
        return [Precomputed(self, result, i) for i, result in enumerate(self.results)]

    @cached_property
    def dependencies(self) -> list["Precomputed"]:
        return [buffer for buffer in self.plan.buffers() if isinstance(buffer, Precomputed)]


@dataclass(frozen=True)
class Precomputed(Buffer):
    computation: Precomputation
    result: Scratch  # what the computation's launches call it
    index: int
    is_constant = True

    @property
    def key(self) -> str:
        return f"{self.computation.key}.{self.index}"
