"""Runs one of benchdnn's cases in one of its modes, and gives it one of its states."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from primd.engine.catalog import describe
from primd.engine.engine import Engine
from primd.engine.ir.problem import Problem
from primd.engine.workbench import verify
from primd.engine.workbench.calibration import unsaturated
from primd.engine.workbench.measure import Trial, input_bytes, with_constants
from primd.engine.workbench.samples import sample_inputs, split_weights
from primd.schemas.errors import OverLimit, Refusal, Unsupported
from primd.schemas.notation import cases
from primd.schemas.notation.command import Case
from primd.schemas.wire import ACTUAL

# benchdnn's files list every combination of options, and it skips those that do not go together.
# These are their refusals, as "driver field". Any other InvalidArgument is a mistake in the text.
_SKIPPED_AS_INVALID = re.compile(
    r"\w+ gradients\.\d+|\w+ dst|eltwise alpha|lrn local_size|pool padding_[lr]|rnn weights_.*"
)


@dataclass
class Outcome:
    state: str = "EXECUTED"
    reason: str = ""
    errors: int = 0
    elements: int = 0
    problem: Problem[Any] | None = None
    assumed: list[str] = field(default_factory=list)
    impl: str = ""
    create_ms: float = 0.0
    times: list[float] = field(default_factory=list)  # of each timed run

    @property
    def is_failure(self) -> bool:
        return self.state in ("FAILED", "INVALID_ARGUMENTS")


def run(engine: Engine, case: Case, mode: str, max_ms: float) -> Outcome:
    """`mode` is one of I, R, B, C, P and CP."""
    outcome = Outcome()
    try:
        document, outcome.assumed = cases.read(case)
        outcome.problem = problem = describe(document, {}, engine.limits)
        if mode != "P":
            _check(engine, problem, mode, outcome)
        if "P" in mode and not outcome.is_failure:
            trial, start = Trial(engine, problem, {}), time.perf_counter()
            primitive = trial.as_given()
            outcome.impl, outcome.create_ms = primitive.impl, 1e3 * (time.perf_counter() - start)
            outcome.times = trial.times(primitive, max_ms)
    except Refusal as refusal:
        outcome.state, why = _state_of(case, refusal)
        outcome.reason = why + refusal.message
    return outcome


def _state_of(case: Case, refusal: Refusal) -> tuple[str, str]:
    if isinstance(refusal, OverLimit):
        return "SKIPPED", "Not enough RAM: "
    if isinstance(refusal, Unsupported):
        return "SKIPPED", "Case not supported: "
    if _SKIPPED_AS_INVALID.fullmatch(f"{case.driver} {refusal.field}"):
        return "SKIPPED", "Invalid case: "
    return "INVALID_ARGUMENTS", ""


def _check(engine: Engine, problem: Problem[Any], mode: str, outcome: Outcome) -> None:
    """Weights are bound, so that it checks the kernels that are timed."""
    engine.check(problem)
    input_bytes(problem, engine.limits)
    if "C" in mode:
        verify.memory_needed(problem, engine.limits)
    inputs = sample_inputs(problem)
    inputs = unsaturated(problem, inputs) if "C" in mode else inputs
    sent, weights = split_weights(problem, inputs)
    primitive = engine.build(with_constants(problem, weights, engine.limits), weights)
    outcome.impl = primitive.impl
    if mode == "I":
        outcome.state = "INITIALIZED"
        return
    outputs = primitive.execute(sent).outputs
    if mode == "B":
        again = primitive.execute(sent).outputs
        is_same = all(x.tobytes() == again[name].tobytes() for name, x in outputs.items())
        outcome.state = "PASSED" if is_same else "FAILED"
    elif "C" in mode:
        actual = {ACTUAL + name: x for name, x in outputs.items()}
        verdicts = verify.verify(problem, inputs | actual, {}).values()
        outcome.errors = sum(verdict.mismatches for verdict in verdicts)
        outcome.elements = sum(verdict.elements for verdict in verdicts)
        is_judged = not any(verdict.unjudged for verdict in verdicts)
        outcome.state = "FAILED" if outcome.errors else "PASSED" if is_judged else "MISTRUSTED"
