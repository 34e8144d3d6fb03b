"""A plan's verbose lines. They are written on first use, which most shapes of a model never see."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from primd.engine.ir import verbose
from primd.engine.ir.problem import Problem
from primd.engine.layout.cached import cached_property


class Section(NamedTuple):
    """The launches that a nested primitive contributed, for its verbose line."""

    line: str
    start: int
    stop: int


class Choice(NamedTuple):
    """What the planner made of a problem."""

    problem: Problem[Any]
    summarize: Callable[[Problem[Any]], verbose.Summary]
    impl: str
    declined: Mapping[str, str]  # the reason of each implementation that came before it
    notes: Sequence[str]
    kernels: str  # the names of those that it runs


class Nested:
    """The plans inside one. Records are bare tuples, which the garbage collector soon ignores."""

    def __init__(self) -> None:
        self.lines: list[PlanLines] = []
        self.launches: list[tuple[int, int]] = []  # the start and stop of each, among the parent's
        # Whether an earlier step had made the plan, and the milliseconds to get it.
        self.creations: list[tuple[bool, float]] = []


class PlanLines:
    def __init__(self, choice: Choice, nested: Nested) -> None:
        self.choice, self._nested = choice, nested

    @property
    def steps(self) -> list[tuple[Choice, int, int]]:
        """The plans directly inside, each with the start and stop of its launches."""
        pairs = zip(self._nested.lines, self._nested.launches, strict=True)
        return [(child.choice, start, stop) for child, (start, stop) in pairs]

    @cached_property
    def _written(self) -> tuple[str, bool]:
        summary = self.choice.summarize(self.choice.problem)
        return verbose.body(self.choice.problem, self.choice.impl, summary), summary.has_line

    @cached_property
    def line(self) -> str:
        """The body of its own lines; empty if only its sections are logged."""
        body, has_line = self._written
        return body if has_line else ""

    @cached_property
    def sections(self) -> list[Section]:
        return [
            # A primitive that has a line counts the time of its sections in that.
            Section(verbose.nested(line) if self.line else line, start + first, start + last)
            for child, (start, stop) in zip(self._nested.lines, self._nested.launches, strict=True)
            for line, first, last in (*child.sections, (child.line, 0, stop - start))
            if line
        ]

    @cached_property
    def created(self) -> list[str]:
        """The `create` lines of nested primitives."""
        lines = []
        for child, (hit, milliseconds) in zip(
            self._nested.lines, self._nested.creations, strict=True
        ):
            lines += [] if hit else child.created
            lines += verbose.created(child.line, milliseconds, hit=hit)
        return lines

    @cached_property
    def dispatch(self) -> list[str]:
        """The `create:dispatch` lines."""
        problem, _, impl, declined, notes, kernels = self.choice
        kind, (body, _) = problem.spec.kind, self._written
        lines = [line for child in self._nested.lines for line in child.dispatch]
        for other, reason in declined.items():
            lines.append(verbose.dispatch(kind, body.replace(impl, other, 1), reason))
        chosen = f"chosen: runs {kernels or 'no kernel'}"
        return lines + [verbose.dispatch(kind, body, note) for note in (*notes, chosen)]
