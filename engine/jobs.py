"""Measuring and verifying, in stages: before each, a caller may claim memory and pick a thread."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TypeVar

from primd.engine.descriptions import assumptions
from primd.engine.engine import Engine
from primd.engine.layout.dtypes import Array
from primd.engine.primitive import Primitive
from primd.engine.resolved import ResolvedSpec
from primd.engine.resolver import Resolver
from primd.engine.workbench import verify
from primd.engine.workbench.measure import Trial, input_bytes
from primd.schemas.json_values import with_special_numbers
from primd.schemas.replies import Measurement
from primd.schemas.wire import ACTUAL, Json

T = TypeVar("T")


class Benchmark:
    """The stages are `generate`, which takes `input_bytes`; `compile`; and `run`."""

    def __init__(
        self, engine: Engine, resolver: Resolver, spec: ResolvedSpec, request: Measurement
    ) -> None:
        self._engine, self._resolver, self._spec = engine, resolver, spec
        self._max_ms, self._by_step = request.max_ms, request.by_step
        self.input_bytes = input_bytes(spec.problem, engine.limits)

    def generate(self) -> Trial:
        return Trial(self._engine, self._spec.problem, self._resolver.constants(self._spec))

    def compile(self, trial: Trial) -> list[Primitive]:
        return [trial.as_given()]

    def run(self, trial: Trial, primitives: list[Primitive]) -> Json:
        (primitive,) = primitives
        max_ms = self._max_ms / 2 if self._by_step else self._max_ms
        timing = asdict(trial.benchmark(primitive, max_ms))
        timing |= trial.by_step(primitive, max_ms) if self._by_step else {}
        return {**timing, "verbose": trial.lines(primitive), **assumptions(self._spec.problem)}


class Comparison(Benchmark):
    """Times a spec fused, and as the chain of separate primitives that it replaces."""

    def compile(self, trial: Trial) -> list[Primitive]:
        return [trial.fused(), trial.chained()]

    def run(self, trial: Trial, primitives: list[Primitive]) -> Json:
        fused, chained = primitives
        report: Json = with_special_numbers(asdict(trial.compare(fused, chained, self._max_ms)))
        return report | assumptions(self._spec.problem)


class Verification:
    """`memory` and `nanoseconds` estimate what `run` takes."""

    def __init__(self, engine: Engine, resolver: Resolver, spec: ResolvedSpec) -> None:
        self._resolver, self._spec = resolver, spec
        self.memory = verify.memory_needed(spec.problem, engine.limits)
        self.nanoseconds = verify.nanoseconds(spec.problem, self.memory)

    def run(self, tensors: Mapping[str, Array]) -> Json:
        """`tensors` are the inputs, and `actual.<output>` for one output or more."""
        constants = {name: x.array for name, x in self._resolver.constants(self._spec).items()}
        verdicts = verify.verify(self._spec.problem, tensors, constants)
        return {
            "ok": all(verdict.is_right for verdict in verdicts.values()),
            "outputs": {name: with_special_numbers(asdict(x)) for name, x in verdicts.items()},
            **assumptions(self._spec.problem),
        }


def without_results(tensors: Mapping[str, T]) -> dict[str, T]:
    """The inputs among a verification's tensors."""
    return {name: x for name, x in tensors.items() if not name.startswith(ACTUAL)}
