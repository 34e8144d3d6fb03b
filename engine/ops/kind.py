"""What defines a kind of primitive."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.verbose import Summary
from primd.engine.layout.dtypes import Array
from primd.engine.ops.builder import Builder
from primd.engine.reference.estimate import Estimate
from primd.engine.reference.evaluate import evaluate
from primd.schemas.ops.base import Spec

S = TypeVar("S", bound=Spec)


class Declined(Exception):
    """Raised by an implementation, before it plans anything, with why it does not apply.

    One that the spec did not ask for gives no reason, and gets no `dispatch` line.
    """


@dataclass(frozen=True)
class Kind(Generic[S]):
    # Declares the arguments, checks their shapes, and returns the spec with canonical options.
    infer: Callable[[S, Signature], S]
    # By name, fastest first. The first that does not decline is used.
    implementations: Mapping[str, Callable[[Builder[S]], None]]
    # From the dequantized inputs, in float64, to the outputs before any post-op.
    reference: Callable[[Problem[S], Mapping[str, Array]], Mapping[str, Estimate]]
    # The parts of its verbose line that depend on the kind.
    summarize: Callable[[Problem[S]], Summary]
    # Operations for each element of the outputs.
    intensity: Callable[[Problem[S]], float] = lambda _: 1

    def expected(self, problem: Problem[S], payloads: Mapping[str, Array]) -> dict[str, Estimate]:
        """By the reference: each output's logical values, before they are rounded to its dtype."""
        return evaluate(problem, self.reference, payloads)

    def operations(self, problem: Problem[S]) -> int:
        each = max(self.intensity(problem), 1) + len(problem.spec.post_ops)
        return int(each * sum(md.count for md in problem.outputs.values()))
