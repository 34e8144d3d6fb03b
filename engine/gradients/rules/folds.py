"""Kinds in which many elements go into each result."""

import math

from primd.engine.gradients.rules.registry import Gradients, Node, gradient_of
from primd.engine.gradients.tape import Value
from primd.engine.ops.normalization.grouping import Grouping


@gradient_of("lrn", "softmax")
def from_src(node: Node) -> Gradients:
    return node.by_kernel(["src"], ["src"])


@gradient_of("pooling", "resampling")
def spatial(node: Node) -> Gradients:
    return node.by_kernel(["src"] if node.spec.alg == "max" else [], ["src"])


@gradient_of("batch_normalization", "group_normalization", "layer_normalization")
def normalization(node: Node) -> Gradients:
    given = [name for name in ("mean", "variance") if name in node.problem.inputs]
    found = node.by_kernel(["src", "scale", *given], ["src", "scale", "shift"])
    if not set(given) & set(node.wanted):
        return found
    grouping = Grouping.of(node.spec, node["src"].dims)
    diff = node.diff
    if node.spec.use_scale:
        diff *= node["scale"].reshape(grouping.channels)
    diff, centered = diff.reshape(grouping.dims), node["src"].reshape(grouping.dims)
    if "mean" in given:
        centered -= node["mean"].reshape(grouping.statistics)
    variance = node["variance"] + node.spec.epsilon
    by_mean, by_variance = (
        x.reduce("sum", grouping.axes).reshape(variance.dims) / variance.apply("sqrt")
        for x in (diff, diff * centered)
    )
    return found | {"mean": -by_mean, "variance": by_variance / variance * -0.5}


@gradient_of("reduction")
def reduction(node: Node) -> Gradients:
    spec, src, diff = node.spec, node["src"], node.diff
    axes = [axis for axis, n in enumerate(src.dims) if n != diff.dims[axis]]
    if spec.alg.startswith("arg") or not src.md.count:
        return {}
    if spec.alg == "sum":
        return {"src": diff}
    if spec.alg == "mean":
        return {"src": diff / int(math.prod(src.dims[axis] for axis in axes))}
    if spec.alg in ("max", "min"):  # ties share it, as in PyTorch's amax
        is_extreme = src.combine("eq", node.result())
        return {"src": diff / is_extreme.reduce("sum", axes) * is_extreme}
    if spec.alg == "mul":
        zeros = src.combine("eq", 0).reduce("sum", axes)
        rest = src.where(src, 1).reduce("mul", axes)
        return {"src": diff * product_of_the_others(src, zeros, rest)}
    size = src.apply("abs")
    if spec.alg.endswith("max"):
        diff = diff.where(size.apply("pow", 1, spec.p).reduce("sum", axes).combine("gt", spec.eps))
    if spec.p == 2:
        slope = src * 2 if "power_p" in spec.alg else src / (norm := node.result()).where(norm, 1)
        return {"src": diff * slope}
    if "power_p" in spec.alg:
        slope = size.combine("power", node.tape.number(spec.p) - 1) * spec.p
    else:
        slope = (size / node.result()).combine("power", node.tape.number(spec.p) - 1)
    return {"src": (diff * slope.first_order_only() * src.apply("sign")).where(src)}


def product_of_the_others(x: Value, zeros: Value, rest: Value) -> Value:
    """For each factor `x`. `zeros` counts those that are 0, and the rest multiply to `rest`."""
    others_are_not_zero = (zeros - x.combine("eq", 0)).combine("lt", 0.5)
    return (rest / x.where(x, 1)).first_order_only().where(others_are_not_zero)


@gradient_of("cumulative")
def cumulative(node: Node) -> Gradients:
    spec, src = node.spec, node["src"]

    def running(alg: str, x: Value, exclusive: bool, reverse: bool) -> Value:
        options = {"axis": spec.axis, "exclusive": exclusive, "reverse": reverse}
        return node.tape.step("cumulative", {"src": x}, alg=alg, dst=None, **options)

    def sums_of_later(x: Value) -> Value:
        return running("sum", x, spec.exclusive, not spec.reverse)

    if spec.alg == "sum":
        return {"src": sums_of_later(node.diff)}
    # The first zero of a line takes the products without it. Nothing after it has any effect.
    zeros_so_far = running("sum", src.combine("eq", 0), False, spec.reverse)
    without_it = src.where(src, zeros_so_far.combine("lt", 1.5))
    at_zero = sums_of_later(node.diff * running("mul", without_it, spec.exclusive, spec.reverse))
    elsewhere = (sums_of_later(node.diff * node.result()) / src).first_order_only()
    return {"src": elsewhere.where(src, at_zero.where(zeros_so_far.combine("lt", 1.5)))}
