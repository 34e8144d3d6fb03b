"""A rule takes a step without post-ops, and gives the gradient of each of its inputs.

A gradient that it leaves out is zero. The caller sums the gradient of an operand that was
broadcast, and drops the steps whose results are not wanted.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from primd.engine.gradients.slices import Slice
from primd.engine.gradients.tape import Tape, Value
from primd.engine.ir.problem import DIFF, Problem

Gradients = dict[str, Value]


@dataclass(frozen=True)
class Node:
    problem: Problem[Any]
    values: Mapping[str, Value]  # by argument
    diffs: Mapping[str, Value]  # of the outputs that have one
    wanted: Sequence[str]  # the inputs whose gradients count

    def __getitem__(self, argument: str) -> Value:
        return self.values[argument]

    @property
    def spec(self) -> Any:
        return self.problem.spec

    @property
    def tape(self) -> Tape:
        return self[self.wanted[0]].tape

    @property
    def diff(self) -> Value:
        return self.diffs["dst"]

    def diff_of(self, output: str) -> Value:
        return self.diffs.get(output) or self.tape.zeros(self[output].dims)

    def result(self) -> Value:
        """dst, computed again if it was stored with fewer digits."""
        if self["dst"].md.dtype == self.tape.floats:
            return self["dst"]
        outputs = {**self.problem.outputs, "dst": self.tape.like(self["dst"].md)}
        inputs = {name: self[name] for name in self.problem.inputs}
        return self.tape.add(replace(self.problem, outputs=outputs), inputs)["dst"]

    def by_kernel(self, inputs: Iterable[str], gradients: Iterable[str]) -> Gradients:
        """Adds a step of `ops/backward`, for those of `gradients` that are wanted."""
        listed = tuple(name for name in gradients if name in self.wanted)
        if not listed:
            return {}
        read = {name: self[name] for name in inputs if name in self.values}
        differentiable = (x for x in self.problem.outputs if x.startswith("dst"))
        read |= {DIFF + name: self.diff_of(name) for name in differentiable}
        problem = Problem(
            self.spec.model_copy(update={"gradients": listed, "constants": {}}),
            {name: x.md for name, x in read.items()},
            {DIFF + name: self.tape.like(self[name].md) for name in listed},
            {name: name for name in read if name in self.problem.fields or DIFF in name},
        )
        return {x.removeprefix(DIFF): diff for x, diff in self.tape.add(problem, read).items()}


Rule = Callable[[Node], Mapping[str, Value | Slice]]
RULES: dict[str, Rule] = {}


def gradient_of(*kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register
