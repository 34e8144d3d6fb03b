"""Backward passes, as further steps. Each kind has a rule of a few steps, in `rules/`.

The steps are added before the passes run, so that they fuse like any others and the reference can
run them.
"""

from dataclasses import replace
from typing import Any

from primd.engine.gradients.reverse import gradients
from primd.engine.gradients.tape import Tape, Value
from primd.engine.ir.backward import (
    STATISTICS,
    checked_gradients,
    has_gradient,
    require_differentiable,
)
from primd.engine.ir.problem import DIFF, Problem, Step
from primd.engine.ir.signature import Signature
from primd.engine.limits import Limits
from primd.engine.ops import KINDS
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.ops.base import Spec


def backward_problem(spec: Spec, args: Signature) -> Problem[Any]:
    """The backward pass of a single primitive that lists `gradients`."""
    own = {name: id for name, id in spec.constants.items() if not name.startswith(DIFF)}
    uses_dst = getattr(spec, "use_dst", False)
    if uses_dst:
        own.pop("dst", None)
        if "dst" in args.known:  # src is not sent, so dst gives its dims
            args.known = {"src": args.known["dst"], **args.known}
    plain = spec.model_copy(update={"constants": own, "gradients": ()})
    forward = args.problem(KINDS[spec.kind].infer(plain, args))
    listed = checked_gradients(spec.gradients, forward.inputs)
    outputs = {x: md for x, md in forward.outputs.items() if x not in STATISTICS}
    differentiable = {x: md for x, md in outputs.items() if has_gradient(md)}
    if not differentiable:
        for name, md in outputs.items():
            require_differentiable(name, md, forward.fields.get(name, name))
    inputs = {**forward.inputs, **{DIFF + name: md for name, md in differentiable.items()}}
    inputs |= {"dst": forward["dst"]} if uses_dst else {}
    if unknown := spec.constants.keys() - own.keys() - inputs.keys():
        name = min(unknown)
        message = f"constants binds {brief(name)}, which is not an input of this backward pass"
        raise InvalidArgument(message, field=f"constants.{name}")

    tape = Tape(inputs, args.limits)
    results = {name: tape.new_name() for name in forward.outputs}
    tape.steps.append(Step(forward, {name: name for name in forward.inputs} | results))
    seeds = [
        (Value(tape, results[name], md), Value(tape, DIFF + name, md))
        for name, md in differentiable.items()
    ]
    gradients(tape, seeds, {DIFF + name: Value(tape, name, inputs[name]) for name in listed})
    returned = {DIFF + name: inputs[name] for name in listed}
    steps = tape.needed_for(returned)
    read = {name for step in steps for name in step.args.values()}
    return Problem(
        forward.spec.model_copy(update={"constants": spec.constants, "gradients": listed}),
        inputs,
        returned,
        broadcasts=forward.broadcasts,
        steps=steps,
        forward=forward,
        unneeded=[name for name in inputs if name not in read and not name.startswith(DIFF)],
    )


def with_gradients(problem: Problem[Any], limits: Limits) -> Problem[Any]:
    """A graph with its `gradients` as outputs, and a backward pass for each `gradient` step.

    While its dims are names, it gets only the new arguments.
    """
    listed = problem.spec.gradients
    if not listed and all(part.spec.kind != "gradient" for part in problem.parts):
        return problem
    seeded = _outputs_with_diffs(problem) if listed else {}
    inputs = {**problem.inputs, **{DIFF + name: problem[name] for name in seeded}}
    outputs = {**problem.outputs, **{DIFF + name: problem[name] for name in listed}}
    if problem.dim_names:
        return replace(problem, inputs=inputs, outputs=outputs)
    names = {name for step in problem.steps for name in step.args.values()}
    tape = Tape([*inputs, *outputs, *names], limits)
    for index, step in enumerate(problem.steps):
        step = step._replace(origin=step.origin or f"step {index} ({step.problem.spec.kind})")
        if step.problem.spec.kind == "gradient":
            _add_gradient_step(tape, step)
        else:
            tape.steps.append(step)

    def value(name: str) -> Value:
        return Value(tape, name, (inputs.get(name) or outputs[name]).with_rank(1))

    if listed:
        seeds = [(value(name), value(DIFF + name)) for name in seeded]
        gradients(tape, seeds, {DIFF + name: value(name) for name in listed})
    steps = tape.needed_for([*outputs, *names])
    return replace(problem, inputs=inputs, outputs=outputs, steps=steps)


def _outputs_with_diffs(problem: Problem[Any]) -> list[str]:
    statistics = {
        step.args.get(name)
        for step in problem.steps
        for name in STATISTICS
        if name in step.problem.outputs
    }
    found = [x for x, md in problem.outputs.items() if has_gradient(md) and x not in statistics]
    if not found:
        message = "no output has a gradient, as they are integers or statistics; add one of floats"
        raise Unsupported(message, field="outputs")
    return found


def _add_gradient_step(tape: Tape, step: Step) -> None:
    problem, names, tape.origin = step
    given = {name: Value(tape, names[name], md) for name, md in problem.inputs.items()}
    output = given["output"]
    read = {
        output.name,
        *(x for step in tape.needed_for([output.name]) for x in step.args.values()),
    }
    if name := next((x for x in problem.sources if given[x].name not in read), None):
        message = f"{tape.origin}: output is not made from {name}; give a value that went into it"
        raise InvalidArgument(message, field="steps")
    seed = given.get("diff_output") or tape.number(1).broadcast_to(output.dims)
    wanted = {names[x]: given[x.removeprefix(DIFF)] for x in problem.outputs if x in names}
    gradients(tape, [(output, seed)], wanted)
