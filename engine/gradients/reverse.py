"""Goes through a tape's steps backwards, and applies each one's rule."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from primd.engine.gradients.decomposition import decompose, is_compound
from primd.engine.gradients.descriptors import in_gaps, restated
from primd.engine.gradients.rules import RULES, Node
from primd.engine.gradients.slices import Slice, joined
from primd.engine.gradients.tape import Tape, Value
from primd.engine.ir.backward import STATISTICS, has_gradient
from primd.engine.ir.graph import blamed
from primd.engine.ir.problem import ADDEND, Problem, Step
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.ops.reorder import Relayout
from primd.schemas.errors import Refusal, Unsupported
from primd.schemas.ops.reorder import COPY
from primd.schemas.ops.views import ViewSpec

_RELAYOUT = Relayout(kind="reorder")


def gradients(
    tape: Tape, seeds: Iterable[tuple[Value, Value]], wanted: Mapping[str, Value]
) -> None:
    """Adds steps that write each of `wanted`'s gradients, under its key and with its descriptor.

    A seed is a value and its own gradient.
    """
    first = len(tape.steps)
    walk = _Walk(tape, {x.name for x in wanted.values()})
    for value, diff in seeds:
        walk.add(value, diff)
    before = walk.through(tape.steps[:first])
    results = {}
    for name, value in wanted.items():
        tape.floats = DType.f64 if value.md.dtype == DType.f64 else DType.f32
        results[name] = walk.diff_of(value) or tape.zeros(value.dims)
    del tape.steps[:first]
    tape.steps = tape.needed_for([x.name for x in results.values()])
    _deliver(tape, results, {name: x.md for name, x in wanted.items()})
    tape.steps = before + tape.steps


class _Walk:
    def __init__(self, tape: Tape, sources: set[str]) -> None:
        self._tape = tape
        self._varying = sources  # gains every value that depends on one of them
        # By value, and then by the descriptor that it was read through.
        self._diffs: dict[str, dict[Memory, Value]] = defaultdict(dict)
        self._slices: dict[str, dict[tuple[Memory, int], list[Slice]]] = defaultdict(dict)

    def add(self, value: Value, diff: Value) -> None:
        earlier = self._diffs[value.name].get(value.md)
        self._diffs[value.name][value.md] = diff + earlier if earlier else diff

    def diff_of(self, value: Value) -> Value | None:
        self._join_slices(value.name)
        parts = [restated(x, md, value.md) for md, x in self._diffs[value.name].items()]
        return reduce(operator.add, parts) if parts else None

    def _join_slices(self, name: str) -> None:
        for (md, axis), slices in self._slices.pop(name, {}).items():
            if md.dtype == DType.f64:
                self._tape.floats = DType.f64
            for layer in joined(slices, axis, md.dims):
                self.add(Value(self._tape, name, md), layer)

    def through(self, steps: Sequence[Step]) -> list[Step]:
        """Adds the backward steps to the tape, and returns the forward ones that they go with."""
        for problem, names, _ in steps:
            if not self._varying.isdisjoint(names.values()):
                outputs = (x for x, md in problem.outputs.items() if has_gradient(md))
                self._varying.update(names[x] for x in outputs if x in names)
        forward: list[Step] = []
        for step in reversed(steps):
            try:
                forward += reversed(self._step(step))
            except Refusal as refusal:
                if not step.origin or refusal.message.startswith(step.origin):
                    raise
                raise blamed(step.origin, "gradients", refusal) from None
        return forward[::-1]

    def _step(self, step: Step) -> list[Step]:
        """As `through`, for one step. A compound one is returned as its parts."""
        tape, (problem, names, origin) = self._tape, step
        for name in filter(names.__contains__, problem.outputs):
            self._join_slices(names[name])
        results = [x for x in problem.outputs if self._diffs.get(names.get(x, ""))]
        read = [x for x in names if x not in problem.outputs and names[x] in self._varying]
        if not read or not self._varying.intersection(names[x] for x in results):
            return [step]
        if problem.spec.gradients or not tape.first_order_only.isdisjoint(map(names.get, results)):
            raise Unsupported("it has no second gradient; spell that step out in + - * / and @")
        if any(name in STATISTICS for name in results):
            raise Unsupported("a normalization's statistics take no gradient; use a reduction")
        if scales := [name for name in read if name.startswith("scales.")]:
            raise Unsupported(
                f"{scales[0]} has no gradient; multiply in a binary step instead", field="gradients"
            )
        tape.floats, tape.origin = problem.floats, origin
        if is_compound(problem):
            first = len(tape.steps)
            decompose(tape, step)
            parts, tape.steps[first:] = tape.steps[first:], []
            return self.through(parts)
        step = step._replace(args={x: tape.new_name() for x in problem.outputs} | {**names})
        tape.origin = origin and f"the gradient of {origin}"
        self._apply_rule(step, results, read)
        return [step]

    def _apply_rule(self, step: Step, results: list[str], read: list[str]) -> None:
        tape, (problem, names, _) = self._tape, step
        mds = {**problem.inputs, **problem.outputs}
        values = {x: Value(tape, names[x], md.with_rank(1)) for x, md in mds.items()}
        if ADDEND in read and problem["dst"].has_gaps:
            for md, diff in self._diffs[names["dst"]].items():
                flat = Value(tape, names[ADDEND], problem["dst"].flat_payload)
                self.add(flat, in_gaps(diff, md, problem["dst"]))
        diffs = {x: total for x in results if (total := self.diff_of(values[x]))}
        diffs = {
            name: diff.as_floats() if DType.f64 in (tape.floats, diff.md.dtype) else diff
            for name, diff in diffs.items()
        }
        wanted = [x for x in problem.inputs if x in read and has_gradient(problem[x])]
        found = RULES[problem.spec.kind](Node(problem, values, diffs, wanted)) if wanted else {}
        for name in filter(found.__contains__, wanted):
            value, part = values[name], found[name]
            if isinstance(part, Slice):
                self._slices[value.name].setdefault((value.md, part.axis), []).append(part)
            else:
                self.add(value, part.summed_to(value.dims))


def _deliver(tape: Tape, results: Mapping[str, Value], mds: Mapping[str, Memory]) -> None:
    """A result that nothing else reads is written in its final place. Any other is copied there."""
    mentions = Counter(name for step in tape.steps for name in step.args.values())
    mentions.update(x.name for x in results.values())
    writers = {
        step.args[output]: (index, output)
        for index, step in enumerate(tape.steps)
        for output in step.problem.outputs
        if not isinstance(step.problem.spec, ViewSpec) and ADDEND not in step.args
    }
    for name, result in results.items():
        md = mds[name]
        if result.name in writers and mentions[result.name] == 2:  # by its writer, and as a result
            index, output = writers[result.name]
            problem, names, origin = tape.steps[index]
            keeps_precision = md.dtype != DType.f64 or problem.floats == DType.f64
            if problem[output] == result.md and keeps_precision:
                problem = replace(problem, outputs={**problem.outputs, output: md})
                tape.steps[index] = Step(problem, {**names, output: name}, origin)
                continue
        spec = _RELAYOUT if md.dtype == result.md.dtype else COPY
        copy = Problem(spec, {"src": result.md}, {"dst": md}, {"src": "src"})
        tape.steps.append(Step(copy, {"src": result.name, "dst": name}, tape.origin))
