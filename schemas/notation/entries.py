"""Shapes written as entries, such as mb2ic16ih7kh3, and what benchdnn deduces from them."""

from typing import NamedTuple

from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.notation.tokens import entries, integer, real

_AXES = "dhw"
_DEFAULTS = {"s": "1", "p": "0", "d": "0"}  # stride, padding and dilation


class Window(NamedTuple):
    """Along one spatial dim."""

    output_size: int
    kernel: int
    stride: int
    dilation: int  # 1 is dense
    padding_l: int
    padding_r: int


class Entries:
    """`letters` name the entries that each spatial axis has: with i, there are id, ih and iw.

    An axis that is left out copies the one before it, so ih7 is square. It counts as left out
    if its entries are all at their defaults, or are among `secondary`.
    """

    def __init__(self, text: str, scalars: str, letters: str = "", secondary: str = "") -> None:
        names = (letter + axis for letter in letters for axis in _AXES)
        self._text, self._values = text, entries(text, " ".join([scalars, *names]))
        self.assumed: list[str] = []
        deciding = [letter for letter in letters if letter not in secondary]
        present = [axis for axis in _AXES if any(self._is_set(x, axis) for x in deciding)]
        self.axes = _AXES[_AXES.index(present[0]) :] if present else ""
        for index, axis in enumerate(_AXES):
            if axis not in present:
                source = _AXES[index - 1] if axis in self.axes else None
                for letter in letters:
                    self._copy(letter, axis, source)

    def has(self, name: str) -> bool:
        return name in self._values

    def integer(self, name: str, default: int | None = None) -> int:
        if default is None and name not in self._values:
            raise InvalidArgument(f"the shape {brief(self._text)} has no {name}; add it")
        return integer(self._values.get(name, str(default)))

    def reals(self, **names: str) -> dict[str, float]:
        return {option: real(self._values[n]) for option, n in names.items() if n in self._values}

    def tensor(self, letter: str = "i") -> list[int]:
        return [
            self.integer("mb", 2),
            self.integer("ic"),
            *(self.integer(letter + x) for x in self.axes),
        ]

    def windows(self, transposed: bool) -> list[Window]:
        return [self._window(axis, transposed) for axis in self.axes or "w"]

    def _is_set(self, letter: str, axis: str) -> bool:
        return self._values.get(letter + axis) not in (None, _DEFAULTS.get(letter))

    def _copy(self, letter: str, axis: str, source: str | None) -> None:
        default = _DEFAULTS.get(letter)
        value = self._values.get(letter + source) if source else None
        stated = self._values.pop(letter + axis, None)
        if stated not in (None, value or default):
            self.assumed.append(f"{brief(letter + axis + stated)} has no effect without i{axis}")
        if value:
            self._values[letter + axis] = value

    def _window(self, x: str, transposed: bool) -> Window:
        size, kernel = self.integer("i" + x), self.integer("k" + x)
        stride, dilation = self.integer("s" + x, 1), self.integer("d" + x, 0) + 1
        if stride < 1:
            raise InvalidArgument(f"s{x} is {stride}; use 1 or more")
        span, padding_l = (kernel - 1) * dilation + 1, self.integer("p" + x, 0)
        if transposed:
            output_size = self.integer("o" + x, (size - 1) * stride + span - 2 * padding_l)
            padding = (size - 1) * stride + span - output_size
        else:
            output_size = (
                self.integer("o" + x, 0) or _quotient(size + 2 * padding_l - span, stride) + 1
            )
            padding = (output_size - 1) * stride + span - size
        if self.integer("o" + x, 0) and not self.has("p" + x):
            half = _quotient(padding, 2)
            padding_l = max(half, 0)
            if half < 0:
                self.assumed.append(f"p{x} is 0, where benchdnn deduces {half}")
        return Window(output_size, kernel, stride, dilation, padding_l, padding - padding_l)


def _quotient(dividend: int, divisor: int) -> int:
    """Rounded towards zero, as in C."""
    return -(-dividend // divisor) if dividend < 0 else dividend // divisor
