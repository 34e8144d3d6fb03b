"""Matrix products, and Einsum."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primd.engine.importers.onnx.graph import Graph
from primd.engine.importers.onnx.operators.factors import Factor, arguments, factors_of
from primd.engine.importers.onnx.registry import operator
from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType
from primd.schemas.errors import brief


def multiply(g: Graph, a: Factor, b: Factor, dtype: DType, bias: Value | None = None) -> Value:
    """As `numpy.matmul`."""
    is_row, is_column = a.values.rank == 1, b.values.rank == 1
    a = a.map(lambda x: x.with_rank(2))
    b = b.map(lambda x: x.reshape((*x.dims, 1))) if is_column else b
    if a.values.dtype in (DType.s32, DType.s64):
        y = _of_long_integers(a.values, b.values)
        y = y + bias if bias else y
    else:
        inputs, options = arguments(src=a, weights=b)
        y = g.step("matmul", {**inputs, "bias": bias}, dtype=dtype, **options)
    return y.without([y.rank - 2] * is_row + [y.rank - 1] * is_column)


def _of_long_integers(a: Value, b: Value) -> Value:
    """No matmul takes such types, so all the products are stored, and then summed."""
    if a.dims[-1] != b.dims[-2]:
        raise ValueError("the inner dims differ")
    rows, columns = a.reshape((*a.dims, 1)), b.reshape((*b.dims[:-2], 1, *b.dims[-2:]))
    terms = rows.combine("mul", columns, dtype=DType.s64)
    return terms.reduce("sum", [terms.rank - 2], a.dtype).without([terms.rank - 2])


@operator("MatMul")
def matmul(g: Graph, a: Value, b: Value) -> Value:
    return multiply(g, *factors_of(a, b, is_matmul=True), a.dtype)


@operator("Gemm")
def gemm(
    g: Graph,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if b.rank != 2 or (a.rank != 2 and g.opset < 29):
        raise ValueError("a factor is no matrix")
    a, b = (_swapped(x) if flip else x for x, flip in ((a, transA), (b, transB)))
    if a.dtype.is_integer and not (alpha.is_integer() and beta.is_integer()):
        y = matmul(g, a, b).to(DType.f64) * alpha
        return (y + c.to(DType.f64) * beta if c else y).apply("trunc", a.dtype)
    c = c if c is None or beta == 1 else c * beta if beta else None
    if alpha == 1:
        return multiply(g, *factors_of(a, b, is_matmul=True), a.dtype, c)
    y = matmul(g, a, b) * alpha
    return y + c if c else y


def _swapped(x: Value) -> Value:
    axes = range(x.rank)
    return x.transpose((*axes[:-2], *axes[-2:][::-1]))


class _Term(NamedTuple):
    """An operand of Einsum, with a label for each axis."""

    value: Value
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Value:
        """Each group of labels becomes one axis."""
        order = [self.labels.index(label) for group in groups for label in group]
        dims = (math.prod(self.size(label) for label in group) for group in groups)
        return self.value.transpose(order).reshape(dims)

    def size(self, label: str) -> int:
        return self.value.dims[self.labels.index(label)]

    def keeping(self, wanted: Sequence[str]) -> "_Term":
        """Takes the diagonal where a label repeats, and sums over those that are not wanted."""
        value, labels = self
        while repeated := next((x for x in labels if labels.count(x) > 1), None):
            first = labels.index(repeated)
            pair = [first, labels.index(repeated, first + 1)]
            rest, n = [axis for axis in range(len(labels)) if axis not in pair], value.dims[first]
            flat = value.transpose(rest + pair).reshape((*(value.dims[x] for x in rest), n * n))
            value = flat.slice(len(rest), 0, None, int(n) + 1)
            labels = [*(labels[axis] for axis in rest), repeated]
        summed = [axis for axis, label in enumerate(labels) if label not in wanted]
        value = value.reduce("sum", summed).without(summed) if summed else value
        return _Term(value, [label for label in labels if label in wanted])


def _labels(text: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from its right, as they broadcast."""
    before, ellipsis, after = text.partition("...")
    hidden = rank - len(before + after)
    if not (before + after + "a").isalpha() or hidden < 0 or (hidden and not ellipsis):
        raise ValueError(f"{brief(text)} does not label {rank} dims")
    return [*before, *map(str, range(hidden)[::-1]), *after]


def _contracted(g: Graph, a: _Term, b: _Term, wanted: Sequence[str]) -> _Term:
    a, b = a.keeping([*wanted, *b.labels]), b.keeping([*wanted, *a.labels])
    for label in [x for x in a.labels if x in b.labels and x not in wanted]:
        if (a.size(label) == 1) != (b.size(label) == 1):  # one broadcasts, so each sums by itself
            a, b = (x.keeping([y for y in x.labels if y != label]) for x in (a, b))
    batch = [x for x in a.labels if x in b.labels and x in wanted]
    inner = [x for x in a.labels if x in b.labels and x not in wanted]
    rows, columns = ([x for x in one.labels if x not in batch + inner] for one in (a, b))
    apart = [[label] for label in batch]
    y = matmul(g, a.arranged(*apart, rows, inner), b.arranged(*apart, inner, columns))
    dims = (*y.dims[:-2], *map(a.size, rows), *map(b.size, columns))
    return _Term(y.reshape(dims), batch + rows + columns)


@operator("Einsum")
def einsum(g: Graph, *values: Value, equation: str) -> Value:
    left, arrow, right = "".join(equation.split()).partition("->")
    texts = left.split(",")
    terms = [_Term(x, _labels(text, x.rank)) for x, text in zip(values, texts, strict=True)]
    every = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(x for x in every if x.isalpha() and every.count(x) == 1))
    hidden = len({label for label in every if label.isdigit()}) if "..." in right else 0
    result = _labels(right, len(right.replace("...", "")) + hidden)
    total = terms[0]
    for position, term in enumerate(terms[1:], 2):
        later = [label for other in terms[position:] for label in other.labels]
        total = _contracted(g, total, term, result + later)
    return total.keeping(result).arranged(*[[label] for label in result])
