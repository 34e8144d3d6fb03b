"""Functions that exporters spell out in parts, recognized when their last part is reached.

The parts that nothing else reads are then never run.
"""

import math

from primd.engine.importers.onnx.values import Value
from primd.engine.layout.dtypes import DType

_MAX_DEPTH = 6
_ROUNDINGS = {DType.f32: 1e-6, DType.f16: 2e-3, DType.bf16: 1e-2}  # of a few constants together
Polynomial = dict[int, float]  # coefficients by power
_GELUS: dict[str, tuple[str, Polynomial]] = {
    "erf": ("gelu_erf", {1: math.sqrt(0.5)}),
    "tanh": ("gelu_tanh", {1: math.sqrt(2 / math.pi), 3: 0.044715 * math.sqrt(2 / math.pi)}),
}


def simplified(product: Value) -> Value:
    """For the result of a multiplication or a division. With f64, the constants would matter."""
    if product.dtype.is_integer or product.dtype == DType.f64:
        return product
    found = _gelu(product) or _normalization(product) or _softmax(product)
    return found.reshape(product.dims) if found and found.count == product.count else product


def simplified_difference(difference: Value) -> Value:
    """s - log(sum(exp(s))), where s is x - max(x)."""
    shifted, logarithm = _operands(difference, "sub") or (None, None)
    for total in _operands(logarithm, "log") if logarithm else ():
        if (found := _exponentials(total)) and _operands(found[0], "exp") == (shifted,):
            return log_softmax(*found[1:])
    return difference


def log_softmax(x: Value, axis: int) -> Value:
    if x.dtype != DType.f64:
        return x.graph.step("softmax", {"src": x}, axis=axis, alg="logsoftmax")
    if not x.count:
        return x
    shifted = x - x.reduce("max", [axis])  # the peak's own 1 would swamp a small rest
    peaks = shifted.combine("eq", 0, dtype=x.dtype).reduce("sum", [axis])
    rest = shifted.apply("exp").where(shifted, 0).reduce("sum", [axis])
    return shifted - (rest + (peaks - 1)).apply("log1p")


def _softmax(quotient: Value) -> Value | None:
    exponentials, total = _operands(quotient, "div") or (None, None)
    if total and (found := _exponentials(total)) and found[0] is exponentials:
        return quotient.graph.step("softmax", {"src": found[1]}, axis=found[2])
    return None


def _exponentials(total: Value) -> tuple[Value, Value, int] | None:
    """(e, x, axis) for the sum of e = exp(x - max(x)) along one axis."""
    axes = total.origin.options.get("axes", ())
    for e in _operands(total, "reduction sum") if len(axes) == 1 else ():
        for shifted in _operands(e, "exp"):
            x, peak = _operands(shifted, "sub") or (e, e)
            if _operands(peak, "reduction max") == (x,) and peak.origin.options.get("axes") == axes:
                return e, x, axes[0]
    return None


def _gelu(product: Value) -> Value | None:
    """x * (1 + erf(c x)) / 2, or the same with tanh of a cubic, in any order."""
    coefficient, factors = _factors(product)
    if coefficient != 0.5 or len(factors) != 2:
        return None
    for x, gate in (factors, factors[::-1]):
        addend, curve = _plus_number(gate)
        if addend == 1 and curve.origin.operation in _GELUS:
            alg, wanted = _GELUS[curve.origin.operation]
            found = _polynomial(curve.origin.inputs["src"], x) or {}
            if found.keys() == wanted.keys() and all(
                math.isclose(found[n], c, rel_tol=_ROUNDINGS[x.dtype]) for n, c in wanted.items()
            ):
                return x.apply(alg)
    return None


def _normalization(product: Value) -> Value | None:
    """d / sqrt(mean(d * d) + epsilon) along the last axis, where d may be x - mean(x)."""
    if not (found := _over_root(product)):
        return None
    deviation, variance = found
    epsilon, mean_square = _plus_number(variance)
    square = _averaged(mean_square)
    if not (square and 0 <= epsilon < math.inf and _polynomial(square, deviation) == {2: 1}):
        return None
    x, mean = _operands(deviation, "sub") or (None, None)
    is_centered = mean is not None and _averaged(mean) is x
    inputs = {"src": x if is_centered else deviation}
    return product.graph.step("layer_normalization", inputs, epsilon=epsilon, rms=not is_centered)


def _over_root(product: Value) -> tuple[Value, Value] | None:
    """(a, b) for a / sqrt(b), or for a times the reciprocal of that root."""
    if pair := _operands(product, "div"):
        return (pair[0], root[0]) if (root := _operands(pair[1], "sqrt")) else None
    pair = _operands(product, "mul")
    for a, inverse in (pair, pair[::-1]) if pair else ():
        if (base := _raised(inverse, -0.5)) is not None:
            return a, base
        one, *divisor = _operands(inverse, "div") or (inverse,)
        for below in divisor if one.scalar == 1 else _operands(inverse, "reciprocal"):
            if under := _operands(below, "sqrt"):
                return a, under[0]
    return None


def _operands(value: Value, operation: str) -> tuple[Value, ...]:
    return tuple(value.origin.inputs.values()) if value.origin.operation == operation else ()


def _raised(value: Value, exponent: float) -> Value | None:
    """x, if `value` is x to that power."""
    base, *given = _operands(value, "pow") or _operands(value, "power") or (None,)
    found = given[0].scalar if given and given[0] else value.origin.options.get("beta")
    return base if found == exponent else None


def _averaged(value: Value) -> Value | None:
    """x, if `value` is the mean of x along its last axis."""
    is_last = value.origin.options.get("axes") == (value.rank - 1,)
    return next(iter(_operands(value, "reduction mean")), None) if is_last else None


def _plus_number(value: Value) -> tuple[float, Value]:
    pair = _operands(value, "add")
    for number, other in (pair, pair[::-1]) if pair else ():
        if number.scalar is not None:
            return number.scalar, other
    return 0.0, value


def _factors(value: Value, depth: int = 2) -> tuple[float, list[Value]]:
    """A product as a number and its other factors."""
    if value.scalar is not None:
        return value.scalar, []
    if depth and (pair := _operands(value, "mul")):
        (a, left), (b, right) = (_factors(x, depth - 1) for x in pair)
        return a * b, left + right
    if depth and (pair := _operands(value, "div")) and pair[1].scalar:
        a, left = _factors(pair[0], depth - 1)
        return a / pair[1].scalar, left
    return 1.0, [value]


def _polynomial(value: Value, x: Value, depth: int = _MAX_DEPTH) -> Polynomial | None:
    """`value` in powers of `x`, if it is made of nothing else."""
    operation = value.origin.operation
    if value is x:
        return {1: 1.0}
    if value.scalar is not None:
        return {0: value.scalar}
    if depth and (base := _raised(value, 3)) and (a := _polynomial(base, x, depth - 1)):
        return _product(a, _product(a, a))
    if not depth or operation not in ("add", "mul", "div", "square"):
        return None
    parts = [_polynomial(operand, x, depth - 1) for operand in value.origin.inputs.values()]
    a, b = parts[0], parts[-1]
    if a is None or b is None:
        return None
    if operation == "add":
        return {n: a.get(n, 0) + b.get(n, 0) for n in a.keys() | b.keys()}
    if operation == "div":
        return _product(a, {0: 1 / b[0]}) if b.keys() == {0} and b[0] else None
    return _product(a, b)


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    terms: Polynomial = {}
    for m, c in a.items():
        for n, d in b.items():
            terms[m + n] = terms.get(m + n, 0) + c * d
    return terms
