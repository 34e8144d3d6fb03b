"""Sizes that remember how they were computed, so that work done at one shape can serve others.

A `Traced` stands where an int would. It has a value, and also a formula in the sizes of the inputs.
A comparison answers by the values, and leaves a guard in the trace. At any other sizes at which all
guards hold, the same code would take the same branches, so only the formulas need evaluating.

    trace = Trace([16], ["length"])
    width = trace.sizes[0] * 4      # 64
    if width > 10: ...              # true, and a guard
    trace.at([50])(width)           # 200
    trace.at([2])                   # None
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

Monomial = tuple[int, ...]  # sorted indices of variables
Polynomial = tuple[tuple[Monomial, int], ...]
_LEAST = 2  # smaller sizes broadcast or are empty, so each is traced as the number that it is
_MAX_TERMS, _MAX_DEGREE = 64, 12  # a larger product becomes a variable of its own


class Trace:
    """Its variables are the sizes, and then each result that no polynomial of those can express."""

    def __init__(self, sizes: Sequence[int], names: Sequence[str]) -> None:
        """Equal sizes with one name are one variable."""
        self.given = tuple(sizes)
        self._values: list[int] = []  # of the variables
        self._interned: dict[Polynomial, Traced] = {}
        self._signs: dict[Traced, frozenset[int]] = {}  # the guards: which signs each may have
        self._derived: dict[tuple[Callable[[int, int], int], Size, Size], Size] = {}
        shared: dict[tuple[str, int], Size] = {}
        for name, size in zip(names, sizes, strict=True):
            if (name, size) not in shared:
                shared[name, size] = self._variable(size) if size >= _LEAST else size
        self._size_count = len(self._values)
        self.sizes = cast(list[int], [shared[key] for key in zip(names, sizes, strict=True)])

    @property
    def is_general(self) -> bool:
        """Whether it holds at all sizes of 2 or more."""
        return not self._signs and all(isinstance(size, Traced) for size in self.sizes)

    def at(self, sizes: Sequence[int]) -> "Sizing | None":
        """None unless every guard holds."""
        found: dict[Size, int] = {}
        for traced, size in zip(self.sizes, sizes, strict=True):
            if isinstance(traced, int):
                if traced != size:
                    return None
            elif size < _LEAST or found.setdefault(traced, size) != size:
                return None
        sizing = Sizing(list(found.values()))
        try:
            for function, left, right in self._derived:
                sizing.variables.append(function(sizing(left), sizing(right)))
        except ZeroDivisionError:
            return None
        holds = all(_sign(sizing(x)) in signs for x, signs in self._signs.items())
        return sizing if holds else None

    def polynomial(self, terms: dict[Monomial, int]) -> "Size":
        key = tuple(sorted([term for term in terms.items() if term[1]]))
        if not key or not key[-1][0]:
            return terms.get((), 0)
        if (traced := self._interned.get(key)) is None:
            traced = self._interned[key] = Traced(self, key, _evaluated(key, self._values))
        return traced

    def derived(self, function: Callable[[int, int], int], left: "Size", right: "Size") -> "Size":
        if (function, left, right) not in self._derived:
            value = function(value_of(left), value_of(right))
            self._derived[function, left, right] = self._variable(value)
        return self._derived[function, left, right]

    def has_sign(self, size: "Size", signs: frozenset[int]) -> bool:
        answer = _sign(value_of(size)) in signs
        if isinstance(size, Traced) and not self._never_changes_sign(size):
            allowed = signs if answer else _ANY_SIGN - signs
            self._signs[size] = self._signs.get(size, _ANY_SIGN) & allowed
        return answer

    def _variable(self, value: int) -> "Size":
        self._values.append(value)
        return self.polynomial({(len(self._values) - 1,): 1})

    def _never_changes_sign(self, size: "Traced") -> bool:
        sign = _sign(size.value)
        moves_away_from_zero = all(
            _sign(n) == sign and max(monomial) < self._size_count
            for monomial, n in size.terms
            if monomial
        )
        least = sum(n * _LEAST ** len(monomial) for monomial, n in size.terms)
        return moves_away_from_zero and _sign(least) == sign


class Sizing:
    """The value of each traced size, at one set of the inputs' sizes."""

    def __init__(self, variables: list[int]) -> None:
        self.variables = variables
        self._known: dict[Traced, int] = {}

    def __call__(self, size: "Size") -> int:
        if not isinstance(size, Traced):
            return size
        if (value := self._known.get(size)) is None:
            value = self._known[size] = _evaluated(size.terms, self.variables)
        return value


_ANY_SIGN = frozenset((-1, 0, 1))


def _comparison(*signs: int) -> Callable[["Traced", Any], bool]:
    """An operator that is true if `self - other` has one of these signs."""
    wanted = frozenset(signs)

    def compare(self: "Traced", other: Any) -> bool:
        if isinstance(other, float):
            return _sign(int(self) - other) in wanted
        if not isinstance(other, int | Traced):
            return cast(bool, NotImplemented)
        return self.trace.has_sign(self - other, wanted)

    return compare


class Traced:
    """Equal formulas are one object. As a key, it differs from every other, whatever its value."""

    __slots__ = ("terms", "trace", "value")

    def __init__(self, trace: Trace, terms: Polynomial, value: int) -> None:
        self.trace, self.terms, self.value = trace, terms, value

    __hash__ = object.__hash__
    __eq__, __ne__ = _comparison(0), _comparison(-1, 1)
    __lt__, __le__ = _comparison(-1), _comparison(-1, 0)
    __gt__, __ge__ = _comparison(1), _comparison(0, 1)

    def __repr__(self) -> str:
        return repr(self.value)

    def __format__(self, style: str) -> str:
        return format(self.value, style)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Code that needs a real int gets the value, and a guard that it never changes."""
        self.trace.has_sign(self - self.value, frozenset([0]))
        return self.value

    def __add__(self, other: "Size") -> "Size":
        terms = dict(self.terms)
        for monomial, n in _terms_of(other):
            terms[monomial] = terms.get(monomial, 0) + n
        return self.trace.polynomial(terms)

    def __mul__(self, other: "Size") -> "Size":
        if (
            len(self.terms) * len(_terms_of(other)) > _MAX_TERMS
            or len(self.terms[-1][0]) > _MAX_DEGREE
        ):
            return self.trace.derived(operator.mul, self, other)
        terms: dict[Monomial, int] = {}
        for left, a in self.terms:
            for right, b in _terms_of(other):
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return self.trace.polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __abs__(self) -> "Size":
        return -self if self < 0 else self

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: int) -> "Size":
        return -self + other

    def __floordiv__(self, divisor: "Size") -> "Size":
        return _quotient(self.trace, self, divisor)

    def __rfloordiv__(self, dividend: int) -> "Size":
        return _quotient(self.trace, dividend, self)

    def __mod__(self, divisor: "Size") -> "Size":
        return self - self // divisor * divisor

    def __rmod__(self, dividend: int) -> "Size":
        return dividend - dividend // self * self

    def __divmod__(self, divisor: "Size") -> tuple["Size", "Size"]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: int) -> tuple["Size", "Size"]:
        return dividend // self, dividend % self


Size = Traced | int


def value_of(size: Size) -> int:
    """Leaves no guard, so it is only for messages and other uses that decide nothing."""
    return size.value if isinstance(size, Traced) else size


def _quotient(trace: Trace, dividend: Size, divisor: Size) -> Size:
    if not divisor:
        raise ZeroDivisionError
    if isinstance(divisor, Traced) and 0 <= dividend < divisor:
        return 0
    # The terms that the divisor's last term divides give a guess. What remains is a new variable.
    below, unit = _terms_of(divisor)[-1]
    guess = trace.polynomial(
        {
            tuple((Counter(above) - Counter(below)).elements()): n // unit
            for above, n in _terms_of(dividend)
            if n % unit == 0 and Counter(below) <= Counter(above)
        }
    )
    rest = dividend - guess * divisor
    if isinstance(rest, int) and (isinstance(divisor, int) or rest == 0):
        return guess + rest // value_of(divisor)
    return guess + trace.derived(operator.floordiv, rest, divisor)


def _terms_of(size: Size) -> Polynomial:
    return size.terms if isinstance(size, Traced) else (((), operator.index(size)),)


def _evaluated(terms: Polynomial, variables: list[int]) -> int:
    return sum([n * math.prod([variables[at] for at in monomial]) for monomial, n in terms])


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)
