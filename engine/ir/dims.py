"""Sizes that are not known yet, so that the shape rules can run on named dims.

A `Dim` stands where an int would. The rules are all of the form "if it is wrong, refuse", so a
comparison is true only when it holds at every size, and a remainder is 0. What that lets pass is
checked when a call gives the sizes.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import cast

from primd.schemas.errors import Unsupported

Product = tuple[str, ...]  # sorted factors: names, and terms such as "(h + 1) // 2" or "min(n, 8)"
_MAX_TEXT = 256


def named(name: str) -> int:
    return cast(int, Dim({(name,): 1}))


def is_named(dims: Iterable[int]) -> bool:
    return any(isinstance(n, Dim) for n in dims)


def differ(a: int, b: int) -> bool:
    """Whether they differ at every size. Named dims may be neither equal nor known to differ."""
    return a < b or a > b


class Dim:
    """A sum of products of names, each with an integer coefficient."""

    __slots__ = ("_terms", "_text")

    def __init__(self, terms: dict[Product, int]) -> None:
        self._terms = dict(sorted(terms.items(), key=lambda term: (not term[0], term[0])))
        self._text = " + ".join(map(_spelled, self._terms.items())).replace("+ -", "- ")

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self._text == other._text

    def __index__(self) -> int:
        raise Unsupported(f"this step needs a number where it has the named dim {self}; give one")

    def __add__(self, other: "Size") -> "Size":
        terms = Counter(self._terms)
        terms.update(_terms_of(other))
        return _simplest(terms)

    def __mul__(self, other: "Size") -> "Size":
        terms = Counter[Product]()
        for left, a in self._terms.items():
            for right, b in _terms_of(other).items():
                terms[tuple(sorted(left + right))] += a * b
        return _simplest(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: int) -> "Size":
        return -self + other

    def __floordiv__(self, divisor: "Size") -> "Size":
        if isinstance(divisor, Dim):
            return self._divided_exactly(divisor) or _quotient(self, divisor)
        if divisor < 0:
            return -self // -divisor
        if all(n < 0 for product, n in self._terms.items() if product):
            return -((divisor - 1 - self) // divisor)  # so that a quotient is always positive
        exact = _simplest({product: n // divisor for product, n in self._terms.items()})
        rest = _simplest({product: n % divisor for product, n in self._terms.items()})
        return exact + _quotient(rest, divisor) if isinstance(rest, Dim) else exact

    def __rfloordiv__(self, dividend: int) -> "Size":
        return _quotient(dividend, self) if dividend else 0

    def __mod__(self, divisor: "Size") -> int:
        return 0

    __rmod__ = __mod__

    def __gt__(self, other: "Size") -> bool:
        return _is_surely_positive(self - other)

    def __ge__(self, other: "Size") -> bool:
        return _is_surely_positive(self - other + 1)

    def __lt__(self, other: "Size") -> bool:
        return _is_surely_positive(other - self)

    def __le__(self, other: "Size") -> bool:
        return _is_surely_positive(other - self + 1)

    def at_most(self, limit: "Size") -> "Size":
        return _simplest({(f"min({self}, {limit})",): 1})

    def _divided_exactly(self, divisor: "Dim") -> "Size | None":
        """The quotient, if it is a single product."""
        below, unit = next(iter(divisor._terms.items()))
        for above, n in self._terms.items():
            guess = _simplest({tuple((Counter(above) - Counter(below)).elements()): n // unit})
            if divisor * guess == self:
                return guess
        return None


Size = Dim | int


def _terms_of(size: Size) -> dict[Product, int]:
    return size._terms if isinstance(size, Dim) else {(): size}


def _simplest(terms: dict[Product, int]) -> Size:
    terms = {product: n for product, n in terms.items() if n}
    if not any(terms):
        return terms.get((), 0)
    dim = Dim(terms)
    if len(text := str(dim)) > _MAX_TEXT:  # or it could double at every step
        return Dim({(f"?{hashlib.sha256(text.encode()).hexdigest()[:8]}",): 1})
    return dim


def _quotient(dividend: Size, divisor: Size) -> Size:
    above, below = (f"({x})" if " " in str(x) else str(x) for x in (dividend, divisor))
    return _simplest({(f"{above} // {below}",): 1})


def _is_surely_positive(size: Size) -> bool:
    """Whether it is positive for all sizes of 1 or more."""
    terms = _terms_of(size)
    return sum(terms.values()) > 0 and all(n > 0 for product, n in terms.items() if product)


def _spelled(term: tuple[Product, int]) -> str:
    product, n = term
    is_alone = len(product) == 1 and n == 1
    factors = [x if is_alone or " " not in x else f"({x})" for x in product]
    return "-" * (n < 0) + " * ".join([str(abs(n))] * (abs(n) != 1 or not product) + factors)
