"""A graph with free dims. It owns a plan for each of the shapes that it was lately called with.

A first shape is traced through the importer and the passes, which gives a template. At any later
shape for which that trace holds, only the template's distinct primitives are planned again.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from primd.engine.cache import Cache
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.importers.source import NeedsValues, Reading, Source, needs_values
from primd.engine.ir.problem import Problem
from primd.engine.ir.sizes import Inputs, at_these_sizes, with_disagreement
from primd.engine.ir.substitution import Substitution
from primd.engine.ir.tracing import Sizing, Trace
from primd.engine.layout.buffers import Constant, Tensor
from primd.engine.layout.dtypes import Array, Dims
from primd.engine.limits import Limits
from primd.engine.ops.builder import Builder
from primd.engine.planner import Planner
from primd.engine.precomputer import Load
from primd.engine.primitive import Primitive
from primd.engine.template import Template
from primd.schemas.errors import InvalidArgument, Refusal
from primd.schemas.ops.graph import GraphSpec
from primd.schemas.wire import raw

MAX_PLANS = 256
_MAX_TEMPLATES, _MAX_DERIVED = 16, 512


class Linker(Protocol):
    """The engine."""

    limits: Limits

    def planner(self, load: Load, derived: Cache[Tensor]) -> Planner: ...

    def check(self, problem: Problem[Any], work: int | None = None) -> None: ...

    def link(self, problem: Problem[Any], plan: Plan, planner: Planner) -> Primitive: ...


class _Variant(NamedTuple):
    trace: Trace
    digests: dict[str, bytes]  # of the inputs whose values decided a shape
    signature: Problem[GraphSpec]  # with traced sizes, and no steps of its own
    template: Template


class Model:
    """Its plans share their packed weights, and together keep to the limits of a single plan."""

    def __init__(self, source: Source, impl: str, limits: Limits) -> None:
        self.problem, self.impl, self._sizes_of = source.problem, impl, source.sizes
        self._limits = limits
        self.plans: Cache[Primitive] = Cache(MAX_PLANS, limits.max_packed_bytes, lambda x: x.packed)
        self._plan_bytes = 0  # at least what the plans take
        self._variants: Cache[_Variant] = Cache(_MAX_TEMPLATES)
        self._derived: Cache[Tensor] = Cache(_MAX_DERIVED)
        self._deciding: list[str] = []  # inputs whose values have decided a shape; it only grows
        self._kernels: set[object] = set()  # so that no later shape compiles one again
        self._suits_no_size = False  # a refusal has come about without a look at any size

    def find(self, inputs: Inputs) -> Primitive | None:
        count = len(self._deciding)
        found = self.plans.get(self._key(self._sizes_of(inputs), inputs))
        return found if len(self._deciding) == count else None

    def warm(self, engine: Linker, source: Source) -> None:
        """Plans the trial sizes, which packs the weights. Refuses what no call could run."""
        refusals = []
        for sizes in source.trial_sizes:
            try:
                self._plan(engine, source, sizes, {})
            except Refusal as refusal:
                refusals.append(refusal.with_traceback(None))
        ones = (1,) * len(source.size_names)
        if len(refusals) < len(source.trial_sizes):
            return
        if ones not in source.trial_sizes:
            try:
                self._plan(engine, source, ones, {})
                return
            except Refusal as refusal:
                refusals.append(refusal.with_traceback(None))
        for found in refusals:
            may_pass = isinstance(found, InvalidArgument) and source.forgives(found)
            if self._suits_no_size or not may_pass:
                raise found

    def plan(self, engine: Linker, source: Source, inputs: Inputs) -> tuple[Primitive, bool]:
        """The plan for `inputs`, and whether it was there."""
        return self._plan(engine, source, self._sizes_of(inputs), inputs)

    def _plan(
        self, engine: Linker, source: Source, sizes: Dims, inputs: Inputs
    ) -> tuple[Primitive, bool]:
        build = partial(self._build, engine, source, sizes, inputs)
        while True:
            count, key = len(self._deciding), self._key(sizes, inputs)
            found = self.plans.get_or_build(key, build)
            if len(self._deciding) == count:
                break
            self.plans.discard(key)  # which says too little; `found` keeps the weights packed
        self._plan_bytes += 0 if found[1] else found[0].plan_bytes
        if self._plan_bytes > self._limits.max_plan_bytes:
            self._trim()
        return found

    def _trim(self) -> None:
        """Leaves some room, as counting visits every plan."""
        total, most = 0, self._limits.max_plan_bytes
        for key, primitive in reversed(self.plans.items()):
            if total and total + primitive.plan_bytes > most - most // 8:
                self.plans.discard(key)
            else:
                total += primitive.plan_bytes
        self._plan_bytes = total

    @property
    def deciding_inputs(self) -> list[str]:
        """Those whose values have decided a shape."""
        return self._deciding

    @property
    def packed(self) -> dict[object, int]:
        return self.plans.blocks()

    @property
    def mapped(self) -> set[Constant]:
        return set().union(*[plan.mapped for _, plan in self.plans.items()])

    def _key(self, sizes: Dims, inputs: Inputs) -> Hashable:
        return (sizes, *_digests(self._deciding, inputs).values()) if self._deciding else sizes

    def _build(self, engine: Linker, source: Source, sizes: Dims, inputs: Inputs) -> Primitive:
        planner = engine.planner(source.constant, self._derived)
        try:
            variant, sizing = self._find_variant(sizes, inputs) or self._trace(
                engine, planner, source, sizes, inputs
            )
            return self._planned(engine, planner, variant.signature, variant.template, sizing)
        except Refusal as refusal:
            if not sizes:
                raise
            explained = with_disagreement(refusal, source.problem, inputs)
            raise at_these_sizes(explained, zip(source.size_names, sizes, strict=True)) from None

    def _find_variant(self, sizes: Dims, inputs: Inputs) -> tuple[_Variant, Sizing] | None:
        for key, variant in reversed(self._variants.items()):
            sizing = variant.trace.at(sizes)
            if sizing and _digests(variant.digests, inputs) == variant.digests:
                self._variants.get(key)  # which counts as a use
                return variant, sizing
        return None

    def _trace(
        self, engine: Linker, planner: Planner, source: Source, sizes: Dims, inputs: Inputs
    ) -> tuple[_Variant, Sizing]:
        trace, digests = Trace(sizes, source.size_names), {}

        def rewritten(reading: Reading) -> tuple[Problem[GraphSpec], Template, Sizing]:
            problem, constants = reading
            template = Template(Builder(planner, problem, constants))
            free = {name: md for name, md in problem.inputs.items() if name not in constants}
            sizing = trace.at(sizes)
            assert sizing, "a trace holds at its own sizes"
            return replace(problem, inputs=free, steps=self.problem.steps), template, sizing

        def evaluate(part: Reading) -> Array:
            arrays = _arrays(part.problem.inputs.keys() - part.constants.keys(), inputs)
            digests.update(_digests(arrays, inputs))
            self._deciding += [name for name in arrays if name not in self._deciding]
            primitive = self._planned(engine, planner, *rewritten(part))
            (result,) = primitive.execute(arrays).outputs.values()
            return result

        try:
            reading = source.read(trace.sizes, evaluate)
        except InvalidArgument as refusal:
            self._suits_no_size |= trace.is_general and not isinstance(refusal, NeedsValues)
            raise
        signature, template, sizing = rewritten(reading)
        variant = _Variant(trace, digests, signature, template)
        self._variants.put(trace, variant)
        return variant, sizing

    def _planned(
        self,
        engine: Linker,
        planner: Planner,
        signature: Problem[GraphSpec],
        template: Template,
        sizing: Sizing,
    ) -> Primitive:
        substitution = Substitution(sizing)
        problem, parts = substitution.problem(signature), template.problems(substitution)
        vars(problem).update(id=self.problem.id)  # too slow to work out again
        engine.check(problem, template.operations(parts))
        implementation: Callable[[Builder[Any]], None] = partial(
            template.plan, substitution=substitution, problems=parts
        )
        plan = planner.plan(problem, {}, {"jit": implementation})
        self._kernels.update([launch.kernel for launch in plan.launches])
        return engine.link(problem, plan, planner)


def _arrays(names: Iterable[str], inputs: Inputs) -> dict[str, Array]:
    arrays = {}
    for name in sorted(names):
        if not isinstance(array := inputs.get(name), np.ndarray):
            raise needs_values(name)
        arrays[name] = array
    return arrays


def _digests(names: Iterable[str], inputs: Inputs) -> dict[str, bytes]:
    return {
        name: array.dtype.str.encode() + hashlib.sha256(raw(np.ascontiguousarray(array))).digest()
        for name, array in _arrays(names, inputs).items()
    }
