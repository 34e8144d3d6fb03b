"""From a kind's shape notation to its arguments' dims, with benchdnn's defaults and deductions."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from schemas.errors import InvalidArgument, brief
from schemas.notation.tokens import entries, integer, real, shapes


class Shape(NamedTuple):
    dims: dict[str, list[int]]  # by argument
    options: dict[str, Any]


class _Descriptor:
    def __init__(self, text: str, scalars: str, spatial: str) -> None:
        names = (letter + axis for letter in spatial for axis in "dhw")
        self._text, self._given = text, entries(text, " ".join([scalars, *names]))
        used = {axis: {x for x in spatial if x + axis in self._given} for axis in "dhw"}
        first = next((i for i, axis in enumerate("dhw") if used[axis]), 3)
        self.axes = "dhw"[first:]
        for higher, lower in zip(self.axes, self.axes[1:], strict=False):  # square, or cubic
            if not used[lower]:
                self._given |= {x + lower: self._given[x + higher] for x in used[higher]}
                used[lower] = used[higher]

    def has(self, name: str) -> bool:
        return name in self._given

    def whole(self, name: str, default: int | None = None) -> int:
        if default is None and name not in self._given:
            raise InvalidArgument(f"the shape {brief(self._text)} has no {name}; add it")
        return integer(self._given.get(name, str(default)))

    def reals(self, **names: str) -> dict[str, float]:
        return {option: real(self._given[n]) for option, n in names.items() if n in self._given}

    def tensor(self, channels: str = "ic", letter: str = "i") -> list[int]:
        return [
            self.whole("mb", 2),
            self.whole(channels),
            *(self.whole(letter + x) for x in self.axes),
        ]

    def window(self, transposed: bool) -> tuple[list[int], list[int], dict[str, Any]]:
        """The outputs, the kernel, and the options."""
        rows = []
        for x in self.axes or "w":
            size, kernel = self.whole("i" + x), self.whole("k" + x)
            stride, dilation = self.whole("s" + x, 1), self.whole("d" + x, 0) + 1
            if stride < 1:
                raise InvalidArgument(f"s{x} is {stride}; use 1 or more")
            reach, before = (kernel - 1) * dilation + 1, self.whole("p" + x, 0)
            if transposed:
                outputs = self.whole("o" + x, (size - 1) * stride + reach - 2 * before)
            else:
                outputs = self.whole("o" + x, (size + 2 * before - reach) // stride + 1)
            few, many = (size, outputs) if transposed else (outputs, size)
            padding = (few - 1) * stride + reach - many
            before = before if self.has("p" + x) else max(padding // 2, 0)
            rows.append((outputs, kernel, stride, dilation, before, max(padding - before, 0)))
        outputs_, kernel_, *options = map(list, zip(*rows, strict=True))
        names = ("strides", "dilations", "padding_l", "padding_r")
        return outputs_, kernel_, dict(zip(names, options, strict=True))


def _convolution(text: str, transposed: bool = False) -> Shape:
    d = _Descriptor(text, "g mb ic oc", "iokspd")
    outputs, kernel, options = d.window(transposed)
    src, channels, groups = d.tensor(), d.whole("oc"), d.whole("g", 1)
    if groups < 1 or src[1] % groups or channels % groups:
        raise InvalidArgument(
            f"g{groups} does not divide ic{src[1]} and oc{channels}; use a divisor"
        )
    dims = {"src": src, "weights": [channels, src[1] // groups, *kernel], "bias": [channels]}
    return Shape({**dims, "dst": [src[0], channels, *outputs]}, {"groups": groups, **options})


def _pooling(text: str) -> Shape:
    d = _Descriptor(text, "mb ic", "iokspd")
    outputs, kernel, options = d.window(transposed=False)
    return Shape(
        {"src": d.tensor(), "dst": [*d.tensor()[:2], *outputs]}, {"kernel": kernel, **options}
    )


def _inner_product(text: str) -> Shape:
    d = _Descriptor(text, "mb ic oc", "i")
    src, channels = d.tensor(), d.whole("oc")
    dims = {
        "src": src,
        "weights": [channels, *src[1:]],
        "bias": [channels],
        "dst": [src[0], channels],
    }
    return Shape(dims, {})


def _resampling(text: str) -> Shape:
    d = _Descriptor(text, "mb ic", "io")
    return Shape({"src": d.tensor(), "dst": d.tensor(letter="o")}, {})


def _by_channel(text: str, scalars: str) -> Shape:
    """For normalizations and lrn. Past five dims, primd's own lines have 2x3x... for mb2ic3..."""
    crossed = re.search(r"(?<![0-9.])[0-9]+(x[0-9]+){5,}", text.replace("_", " "))
    d = _Descriptor(text.replace(crossed[0], "") if crossed else text, f"mb ic {scalars}", "i")
    src = shapes(crossed[0], 1, 1)[0] if crossed else d.tensor()
    options: dict[str, Any] = {**d.reals(epsilon="eps", alpha="alpha", beta="beta", k="k")}
    defaults = {"g": ("groups", 1), "ls": ("local_size", 5)}
    options |= {
        option: d.whole(n, default)
        for n, (option, default) in defaults.items()
        if n in scalars.split()
    }
    return Shape({"src": src, "dst": src}, options)


def _broadcast(*every: list[int]) -> list[int]:
    rank = max(map(len, every))
    columns = zip(*([1] * (rank - len(dims)) + dims for dims in every), strict=True)
    return [next((n for n in column if n != 1), 1) for column in columns]


def _matmul(text: str) -> Shape:
    if text[:1].isdigit():
        src, weights = shapes(text, 2, 3)[:2]
    else:  # the older mb2m6n10k4
        d = _Descriptor(re.sub(r"(?<=[0-9])_?n(?![0-9]).*", "", text), "b mb m n k", "")
        batch = [d.whole(name) for name in ("b", "mb") if d.has(name)][:1]
        src, weights = [*batch, d.whole("m"), d.whole("k")], [*batch, d.whole("k"), d.whole("n")]
    dst = [*_broadcast(src[:-2], weights[:-2]), *src[-2:-1], weights[-1]]
    return Shape({"src": src, "weights": weights, "dst": dst}, {})


def _binary(text: str) -> Shape:
    # Older lines end with dst's dims, after a space. benchdnn pads a shorter shape on the right.
    sources = shapes(text.partition(" ")[0], 2, 3)
    sources = [dims + [1] * (max(map(len, sources)) - len(dims)) for dims in sources]
    return Shape(
        {f"src{i}": dims for i, dims in enumerate(sources)} | {"dst": _broadcast(*sources)}, {}
    )


def _named(text: str, *names: str) -> Shape:
    dims = dict(zip(names, shapes(text, len(names), len(names)), strict=True))
    return Shape({"dst": dims["src"], **dims}, {})


def _concat(text: str) -> Shape:
    return Shape(
        {f"src.{i}": dims for i, dims in enumerate(shapes(text.partition(" ")[0], 1, 1024))}, {}
    )


def _any_notation(text: str) -> Shape:
    """The earliest lines gave these as mb2ic3ih4iw5 too."""
    return _by_channel(text, "") if text.startswith("mb") else _named(text, "src")


READERS: dict[str, Callable[[str], Shape]] = {
    "batch_normalization": lambda text: _by_channel(text, "eps"),
    "binary": _binary,
    "concat": _concat,
    "convolution": _convolution,
    "deconvolution": lambda text: _convolution(text, transposed=True),
    "gather": lambda text: _named(text, "src", "indices"),
    "group_normalization": lambda text: _by_channel(text, "g eps"),
    "inner_product": _inner_product,
    "lrn": lambda text: _by_channel(text, "ls alpha beta k"),
    "matmul": _matmul,
    "pooling": _pooling,
    "prelu": lambda text: _named(text, "src", "weights"),
    "reduction": lambda text: _named(text, "src", "dst"),
    "resampling": _resampling,
    **dict.fromkeys(
        ("eltwise", "layer_normalization", "reorder", "shuffle", "softmax", "sum"), _any_notation
    ),
}
