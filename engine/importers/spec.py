"""A graph's spec as a problem: once with its dims as they are named, and then at each size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from primd.engine.cancellation import checkpoint
from primd.engine.gradients import with_gradients
from primd.engine.importers.source import Evaluate, Reading
from primd.engine.importers.state import check_state
from primd.engine.importers.steps import StepReader
from primd.engine.ir.backward import checked_gradients
from primd.engine.ir.dims import is_named, named
from primd.engine.ir.payloads import checked_constant
from primd.engine.ir.problem import ADDEND, DIFF, Problem
from primd.engine.ir.signature import Signature
from primd.engine.ir.sizes import sizes_of
from primd.engine.layout.buffers import Constant, Deferred
from primd.engine.layout.memory import Memory
from primd.engine.limits import Limits
from primd.schemas.base import suggestion
from primd.schemas.descriptor import InputDescriptor
from primd.schemas.errors import Damaged, InvalidArgument, Unsupported, brief
from primd.schemas.ops.base import ATTRIBUTES
from primd.schemas.ops.graph import GraphSpec


def infer(spec: GraphSpec, args: Signature) -> GraphSpec:
    for field in ATTRIBUTES:
        if getattr(spec, field):
            raise Unsupported(f"a graph has no {field} of its own; put them on a step", field=field)
    outputs = set(spec.outputs)
    diffs = {DIFF + name for name in (*outputs, *spec.gradients) if spec.gradients}
    undeclared = (spec.constants.keys() | (args.known.keys() - outputs)) - diffs
    given = sorted({*spec.inputs, *undeclared})
    if ADDEND in given or ADDEND in outputs:
        message = f"{ADDEND!r} names an argument; call the value otherwise"
        raise InvalidArgument(message, field="inputs")
    sizes = _sizes(spec)
    inputs = {
        x: declared(x, spec.inputs.get(x), args.known.get(x), sizes, args.limits) for x in given
    }
    for name in spec.constants:
        if is_named(inputs[name].dims):
            message = f"{brief(name)} is a constant, so its dims are fixed; give numbers"
            raise InvalidArgument(message, field=f"inputs.{name}.dims")
    reader = _read(spec, inputs, sizes, args.limits)
    for index, name in enumerate(spec.outputs):
        if name not in reader.values or name in inputs or name in args.outputs:
            why = "is listed twice" if name in args.outputs else "is not written by any step"
            choices = [x for x in reader.values if x not in inputs and x not in args.outputs]
            hint = suggestion(name, choices) if choices else "copy it with a reorder"
            message = f"output {brief(name)} {why}; {hint}"
            raise InvalidArgument(message, field=f"outputs.{index}")
        args.outputs[name] = reader.values[name]
    check_state(spec, inputs, reader.values)
    used = {name for step in reader.steps for name in step.args.values()} | {*spec.state.values()}
    used |= {*spec.gradients, *diffs}
    constants = {name: id for name, id in spec.constants.items() if name in used}
    args.inputs |= {x: md for x, md in inputs.items() if x in constants or x not in spec.constants}
    # Constants are declared too, so that the canonical spec can be read without the store.
    descriptor = cache(lambda md: InputDescriptor(**md.to_json()))
    descriptors = {name: descriptor(md) for name, md in args.inputs.items()}
    canonical: dict[str, object] = {
        "inputs": descriptors,
        "constants": constants,
        "steps": reader.documents(),
        "dims": {},
        "state": dict(sorted(spec.state.items())),
    }
    if spec.gradients:
        canonical["gradients"] = checked_gradients(spec.gradients, inputs)
        if taken := diffs & reader.values.keys():
            message = f"{brief(min(taken))} is the name of a gradient; call the value otherwise"
            raise InvalidArgument(message, field="gradients")
    spec = spec.model_copy(update=canonical)
    problem = Problem(spec, args.inputs, args.outputs, steps=reader.steps)
    problem = with_gradients(problem, args.limits)
    args.inputs, args.outputs = dict(problem.inputs), dict(problem.outputs)
    args.steps += problem.steps
    return spec


def _sizes(spec: GraphSpec) -> dict[str, int]:
    """For each named dim, the size that the spec gives it, or else one that is not known yet."""
    sizes = {dim: named(dim) for md in spec.inputs.values() for dim in md.names}
    for name in spec.dims:
        if name not in sizes:
            hint = suggestion(name, sizes) if sizes else "remove it"
            message = f"no input has a dim named {brief(name)}; {hint}"
            raise InvalidArgument(message, field=f"dims.{name}")
    return sizes | spec.dims


def at_sizes(
    problem: Problem[GraphSpec], sizes: Mapping[str, int], limits: Limits
) -> Problem[GraphSpec]:
    """The graph with a number for each named dim. It keeps the graph's spec and id."""
    spec = problem.spec
    inputs = {
        name: declared(name, md, None, sizes, limits) if md.names else problem.inputs[name]
        for name, md in spec.inputs.items()
    }
    reader = _read(spec, inputs, sizes, limits)
    check_state(spec, inputs, reader.values)
    outputs = {name: reader.values[name] for name in spec.outputs}
    sized = replace(problem, inputs=inputs, outputs=outputs, steps=reader.steps)
    sized = with_gradients(sized, limits)
    vars(sized).update(document=problem.document, id=problem.id)  # too slow to work out again
    return sized


class SpecSource:
    """A graph with named dims. `constants` has the tensor for each value that it binds."""

    def __init__(
        self, problem: Problem[GraphSpec], constants: Mapping[str, Constant], limits: Limits
    ) -> None:
        self.problem, self._constants, self._limits = problem, constants, limits
        self.size_names, self.trial_sizes = problem.dim_names, [(1,) * len(problem.dim_names)]
        self.sizes = partial(sizes_of, problem)  # a model keeps this, and so not the constants

    def forgives(self, refusal: InvalidArgument) -> bool:
        return not isinstance(refusal, Damaged)

    def read(self, sizes: Sequence[int], evaluate: Evaluate) -> Reading:
        by_name = dict(zip(self.size_names, sizes, strict=True))
        bound = self.problem.spec.constants.items()
        # Passes look at scalars, and must find the same as in a graph of fixed dims.
        constants = {
            name: self.constant(name)
            if self.problem.inputs[name].count == 1
            else Deferred(name, id)
            for name, id in bound
        }
        return Reading(at_sizes(self.problem, by_name, self._limits), constants)

    def constant(self, name: str) -> Constant:
        return checked_constant(name, self.problem.inputs[name], self._constants[name])


def declared(
    name: str,
    md: InputDescriptor | None,
    tensor: Memory | None,
    sizes: Mapping[str, int],
    limits: Limits,
) -> Memory:
    """An input or a constant. Its `tensor`, if that is at hand, fills in what `md` leaves out."""
    if md is not None and md.names:
        md = md.model_copy(update={"dims": tuple(sizes.get(str(n), n) for n in md.dims or ())})
    return Signature({name: tensor} if tensor else {}, limits).operand(name, md, f"inputs.{name}")


def _read(
    spec: GraphSpec, inputs: Mapping[str, Memory], sizes: Mapping[str, int], limits: Limits
) -> StepReader:
    reader = StepReader(dict(inputs), sizes, limits)
    for index, step in enumerate(spec.steps):
        checkpoint()
        reader.add(index, step)
    return reader
