"""Matrix products, convolutions and recurrent layers."""

import math

from primd.engine.gradients.rules.registry import Gradients, Node, gradient_of
from primd.engine.gradients.tape import Value
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.memory import Memory
from primd.schemas.errors import Unsupported


@gradient_of("matmul")
def matmul(node: Node) -> Gradients:
    src, weights, diff = node["src"], node["weights"], node.diff
    return {
        "src": _product(diff, weights.mT, src.dims),
        "weights": _product(src.mT, diff, weights.dims),
        "bias": diff,
    }


def _product(a: Value, b: Value, dims: Dims) -> Value:
    """a @ b, summed over the batch dims that are 1 in `dims`. Those become a part of K."""
    rows, columns = a.rank - 2, a.rank - 1
    summed = [axis for axis in range(rows) if dims[axis] == 1 and a.dims[axis] != 1]
    kept = [axis for axis in range(rows) if axis not in summed]
    if not summed:
        return a @ b
    depth = math.prod(a.dims[axis] for axis in (*summed, columns))
    a_batch, b_batch = ([1 if x in summed else y.dims[x] for x in range(rows)] for y in (a, b))
    a = a.transpose([*kept, rows, *summed, columns]).reshape((*a_batch, dims[rows], depth))
    b = b.transpose([*kept, *summed, rows, columns]).reshape((*b_batch, depth, dims[columns]))
    return a @ b


@gradient_of("inner_product")
def inner_product(node: Node) -> Gradients:
    def times(matrix: Value, other: Value, like: Memory) -> Value:
        """The dims past the first are flattened as `like` has them, which needs no copy of it."""
        order = [0, *(dim for dim in like.order if dim)]
        flat = other.transpose(order).reshape((other.dims[0], math.prod(other.dims[1:])))
        return (matrix @ flat).reshape(like.dims[dim] for dim in order).untranspose(order)

    src, weights, diff = node["src"], node["weights"], node.diff
    return {
        "src": times(diff, weights, src.md),
        "weights": times(diff.mT, src, weights.md),
        "bias": diff,
    }


@gradient_of("convolution", "deconvolution")
def convolution(node: Node) -> Gradients:
    """Each of the two kinds is the other's gradient, with the weights' channels exchanged."""
    spec, src, weights, diff = node.spec, node["src"], node["weights"], node.diff
    found = node.by_kernel(["src"], ["weights"])
    found["bias"] = diff.reduce("sum", [0, *range(2, diff.rank)]).reshape(diff.dims[1:2])
    if "src" in node.wanted and diff.md.count and src.md.count:
        groups, rank = spec.groups, src.rank
        by_group = (groups, diff.dims[1] // groups, *weights.dims[1 - rank :])
        exchanged = weights.reshape(by_group).transpose([0, 2, 1, *range(3, rank + 1)])
        window = ("strides", "dilations", "padding_l", "padding_r")
        found["src"] = node.tape.step(
            "deconvolution" if spec.kind == "convolution" else "convolution",
            {"src": diff, "weights": exchanged},
            dst=node.tape.like(src.md),
            alg="direct" if spec.kind == "convolution" else spec.alg,
            groups=groups,
            **{name: getattr(spec, name) for name in window},
        )
    return found


@gradient_of("rnn")
def rnn(node: Node) -> Gradients:
    if "lengths" in node.values:
        raise Unsupported("an rnn with lengths has no gradient; give each length its own call")
    if node["src_layer"].md.dtype.is_integer:
        raise Unsupported("a quantized rnn has no gradient; use floats")
    return node.by_kernel(node.problem.inputs, node.problem.inputs)
