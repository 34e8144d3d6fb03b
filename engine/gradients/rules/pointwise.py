"""Kinds that work element by element."""

from dataclasses import replace

from primd.engine.gradients.rules.registry import Gradients, Node, gradient_of
from primd.engine.gradients.tape import Value
from primd.engine.ir.problem import Problem

_STEP_FUNCTIONS = ("ceil", "floor", "round", "sign", "trunc")


@gradient_of("eltwise")
def eltwise(node: Node) -> Gradients:
    alg, (alpha, _) = node.spec.alg, node.spec.parameters
    if node.spec.use_dst:  # which is an input of the backward pass, under that name
        given = {**node.values, "dst": Value(node.tape, "dst", node["dst"].md)}
        return replace(node, values=given).by_kernel(["dst"], ["src"])
    if alg in _STEP_FUNCTIONS:
        return {}
    # These become post-ops of whatever gives the diff, and none keeps src from being fused away.
    if alg == "relu" and not alpha:
        return {"src": node.diff.where(node.result())}
    if alg in ("linear", "neg"):
        return {"src": node.diff * (alpha if alg == "linear" else -1)}
    return node.by_kernel(["src"], ["src"])


@gradient_of("binary")
def binary(node: Node) -> Gradients:
    a, b, diff = node["src0"], node["src1"], node.diff
    match node.spec.alg:
        case "add":
            both = diff, diff
        case "sub":
            both = diff, -diff
        case "mul":
            both = diff * b, diff * a
        case "div":
            both = diff / b, -(diff * (a / b) / b)
        case "max" | "min" as alg:  # a tie is shared, as in PyTorch
            wins, loses = ("gt", "lt") if alg == "max" else ("lt", "gt")
            shared = diff.where(a.combine("ne", b), diff * 0.5)
            both = (
                node.tape.number(0).where(a.combine(loses, b), shared),
                node.tape.number(0).where(a.combine(wins, b), shared),
            )
        case "select":
            both = diff.where(node["src2"]), node.tape.number(0).where(node["src2"], diff)
        case "power":
            by_base = (diff * b * a.combine("power", b - 1)).where(b)
            is_flat = a.combine("eq", 0) * b.combine("ge", 0)
            by_exponent = diff * node.result() * a.apply("log")
            both = by_base, node.tape.number(0).where(is_flat, by_exponent)
        case "fmod" | "mod":  # a / b itself may round up to a whole number
            both = diff, -(diff * ((a - node.result()) / b).apply("round"))
        case _:  # comparisons and the like are flat wherever they do not jump
            return {}
    return dict(zip(("src0", "src1"), both, strict=True))


@gradient_of("prelu")
def prelu(node: Node) -> Gradients:
    return node.by_kernel(["src", "weights"], ["src", "weights"])


@gradient_of("sum")
def weighted_sum(node: Node) -> Gradients:
    names = node.problem.sources
    coefficients = node.spec.coefficients or [1] * len(names)
    return {name: node.diff * factor for name, factor in zip(names, coefficients, strict=True)}


@gradient_of("reorder")
def reorder(node: Node) -> Gradients:
    """Its scales are its slope."""
    if not node.spec.scales:
        return {"src": node.diff}
    inputs = {"src": node.diff} | {x: node[x] for x in node.problem.inputs if "scales." in x}
    spec = node.spec.model_copy(update={"zero_points": {}, "constants": {}})
    mds, dst = {name: x.md for name, x in inputs.items()}, node.tape.like(node["src"].md)
    return {"src": node.tape.add(Problem(spec, mds, {"dst": dst}, {"src": "src"}), inputs)["dst"]}
