"""Every kind of primitive, and what can be said of a spec without compiling it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from primd.engine import gradients, graph, ops
from primd.engine.ir.problem import Problem
from primd.engine.ir.signature import Signature
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.limits import DEFAULT_LIMITS, Limits
from primd.engine.ops.kind import Kind
from primd.engine.reference.estimate import Estimate
from primd.schemas.errors import Refusal, brief
from primd.schemas.notation import read_problem
from primd.schemas.ops import parse_spec

KINDS: dict[str, Kind[Any]] = {**ops.KINDS, "graph": graph.KIND}


def describe(
    document: object, known: Mapping[str, Memory] = {}, limits: Limits = DEFAULT_LIMITS
) -> Problem[Any]:
    """Checks a spec and makes it canonical. `known` tensors fill in what it leaves out."""
    if isinstance(document, dict) and "problem" in document:
        spec_of_text, alternatives, assumed = read_problem(document)
        try:
            problem = describe(spec_of_text, known, limits)
            return replace(problem, alternatives=alternatives, assumed=assumed)
        except Refusal as refusal:
            raise type(refusal)(refusal.message, field="problem") from None
    for field, found in document.items() if isinstance(document, dict) else ():
        if isinstance(found, list | dict) and field != "post_ops":  # before each entry is validated
            limit = "max_steps" if field in ("steps", "constants", "inputs") else "max_arguments"
            limits.check(limit, len(found), f"entries in {brief(field)}", field)
    spec = parse_spec(document)
    signature = Signature(known, limits)
    if spec.gradients and spec.kind != "graph":
        problem = gradients.backward_problem(spec, signature)
    else:
        problem = signature.problem(KINDS[spec.kind].infer(spec, signature))
    _ = problem.id  # now, as a large graph's takes too long for the threads that ask later
    return problem


def kind_of(problem: Problem[Any]) -> Kind[Any]:
    if problem.spec.kind == "graph":
        return graph.KIND
    if problem.spec.gradients:
        return graph.BACKWARD if problem.forward else ops.kind_of_step(problem.spec)
    return KINDS[problem.spec.kind]


def operations(problem: Problem[Any]) -> int:
    return kind_of(problem).operations(problem)


def expected(problem: Problem[Any], payloads: Mapping[str, Array]) -> dict[str, Estimate]:
    return kind_of(problem).expected(problem, payloads)
