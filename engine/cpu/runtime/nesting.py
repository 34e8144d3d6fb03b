"""Puts one primitive's plan inside another's, on that one's buffers."""

from collections.abc import Callable, Mapping
from functools import partial

from primd.engine.cpu.runtime.plan import Check, Plan
from primd.engine.cpu.runtime.precomputed import Precomputation, Precomputed
from primd.engine.layout.buffers import Argument, Buffer, Scratch
from primd.schemas.errors import Refusal

Blame = Callable[[Refusal], Refusal]  # says where in the parent a child's refusal arose


def include(plan: Plan, child: Plan, arguments: Mapping[str, Buffer], blame: Blame) -> None:
    """Appends a copy of `child`'s launches, so that equal steps can share one `child`."""
    own = _BufferMap(arguments)
    plan.launches += child.launches_on(own.__getitem__)
    for check in child.checks:
        slot = own[check.slot]
        assert isinstance(slot, Scratch)
        plan.checks.append(Check(slot, partial(_blamed, check.explain, blame)))


class _BufferMap(dict[Buffer, Buffer]):
    """From the child's buffers to the parent's. Each inclusion gets scratch of its own."""

    def __init__(self, arguments: Mapping[str, Buffer]) -> None:
        self._arguments = arguments

    def __missing__(self, buffer: Buffer) -> Buffer:
        own = buffer
        if isinstance(buffer, Argument):
            own = self._arguments[buffer.name]
        elif isinstance(buffer, Scratch):
            own = Scratch(buffer.nbytes)
        elif isinstance(buffer, Precomputed) and buffer.computation.sources:
            own = self._from_own_sources(buffer.computation).outputs()[buffer.index]
        self[buffer] = own
        return own

    def _from_own_sources(self, old: Precomputation) -> Precomputation:
        plan = partial(_on_constants, old, self._arguments)
        return Precomputation(old.recipe, [self[x] for x in old.sources], plan, old.results)


def _on_constants(computation: Precomputation, arguments: Mapping[str, Buffer]) -> Plan:
    own = _BufferMap(arguments)
    return Plan(launches=computation.plan.launches_on(lambda x: own[x] if x.is_constant else x))


def _blamed(explain: Callable[[int], Refusal], blame: Blame, value: int) -> Refusal:
    return blame(explain(value))
