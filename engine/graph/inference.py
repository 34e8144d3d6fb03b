"""Checks a graph step by step, and gives every value its descriptor."""

import math
import re
from collections.abc import Mapping
from typing import Any

from primd.engine.ir.problem import ADDEND, Problem
from primd.engine.ir.signature import Signature
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.engine.ops import KINDS
from primd.schemas.base import suggestion
from primd.schemas.descriptor import Descriptor
from primd.schemas.errors import InvalidArgument, Refusal, Unsupported, brief
from primd.schemas.ops import parse_spec
from primd.schemas.ops.graph import GraphSpec

_WRITTEN = re.compile(r"dst(\.\d+)?|mean|variance")


def infer(spec: GraphSpec, args: Signature) -> GraphSpec:
    for field in ("post_ops", "scales", "zero_points"):
        if getattr(spec, field):
            raise Unsupported(f"a graph has no {field} of its own; put them on a step", field=field)
    given = {*spec.inputs, *spec.constants, *(n for n in args.known if n not in spec.outputs)}
    if ADDEND in (*given, *spec.outputs):
        raise InvalidArgument(
            f"{ADDEND!r} names an argument; call the value otherwise", field="inputs"
        )
    declaring = Signature(args.known, args.limits)
    values = {n: declaring.operand(n, spec.inputs.get(n), f"inputs.{n}") for n in sorted(given)}
    steps, read = [], set[str]()
    for index, step in enumerate(spec.steps):
        try:
            problem, names = _step(step, values, args)
        except Refusal as refusal:
            kind = step.get("kind") if step.get("kind") in list(KINDS) else "?"
            raise refusal.within(f"steps.{index}", f"step {index} ({kind})") from None
        values |= {names[name]: md for name, md in problem.outputs.items() if name in names}
        read.update(names.values())
        args.steps.append(problem)
        steps.append({**problem.document, "args": names})
    for index, name in enumerate(spec.outputs):
        if name not in values or name in given or name in args.outputs:
            why = "is listed twice" if name in args.outputs else "is not written by any step"
            hint = suggestion(name, (n for n in values if n not in given and n not in args.outputs))
            raise InvalidArgument(f"output {brief(name)} {why}; {hint}", field=f"outputs.{index}")
        args.outputs[name] = values[name]
    constants = {name: id for name, id in spec.constants.items() if name in read}
    args.inputs |= {
        n: values[n] for n in sorted(given) if n in constants or n not in spec.constants
    }
    # Constants are declared too, so that the canonical spec can be read without the store.
    inputs = {name: Descriptor(**md.to_json()) for name, md in args.inputs.items()}
    return spec.model_copy(update={"inputs": inputs, "constants": constants, "steps": tuple(steps)})


def _step(
    step: Mapping[str, Any], values: Mapping[str, Memory], graph: Signature
) -> tuple[Problem[Any], dict[str, str]]:
    names = step.get("args")
    if not isinstance(names, dict) or not all(isinstance(n, str) and n for n in names.values()):
        message = 'args must name a value for each argument, as in {"src": "x", "dst": "y"}'
        raise InvalidArgument(message, field="args")
    if step.get("kind") == "graph" or step.get("constants"):
        message = "a step cannot be a graph or bind constants; put those in the graph itself"
        raise Unsupported(message, field="constants" if step.get("constants") else "kind")
    spec = parse_spec({field: value for field, value in step.items() if field != "args"})
    for argument, name in names.items():
        if name not in values and not _WRITTEN.fullmatch(argument):
            raise _undefined(argument, name, values)
    signature = Signature({a: values[n] for a, n in names.items() if n in values}, graph.limits)
    problem = signature.problem(KINDS[spec.kind].infer(spec, signature))
    inputs = dict(problem.inputs)
    if ADDEND in names and "dst" in problem.outputs:  # without a sum, it fills dst's gaps
        inputs[ADDEND] = problem["dst"]
    written = set[str]()
    for argument in (*inputs, *names):
        name, field = names.get(argument), f"args.{argument}"
        if name is None:
            raise InvalidArgument(
                f"the input {argument} has no value; name one in args", field=field
            )
        if argument in inputs:
            if name not in values:
                raise _undefined(argument, name, values)
            _check_read(argument, inputs[argument], name, values[name])
        elif argument not in problem.outputs:
            hint = suggestion(argument, (*inputs, *problem.outputs))
            raise InvalidArgument(f"there is no argument {brief(argument)}; {hint}", field=field)
        elif name in values or name in written:
            raise InvalidArgument(f"{brief(name)} is assigned again; use a new name", field=field)
        else:
            written.add(name)
    return problem, names


def _undefined(argument: str, name: str, values: Mapping[str, Memory]) -> InvalidArgument:
    message = f"{brief(name)} is no input, constant or earlier result; {suggestion(name, values)}"
    return InvalidArgument(message, field=f"args.{argument}")


def _check_read(argument: str, md: Memory, name: str, value: Memory) -> None:
    have, need = math.prod(value.shape), math.prod(md.shape)
    if md.dtype != value.dtype or have < need or (have > need and isinstance(md.layout, Tag)):
        raise InvalidArgument(
            f"{argument} reads {need} elements of {md.dtype} but {brief(name)} has {have} of "
            f"{value.dtype}; change the descriptor, use a view for a part, or add a reorder",
            field=f"args.{argument}",
        )
