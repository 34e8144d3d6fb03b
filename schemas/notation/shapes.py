"""From a kind's shape notation to its arguments' dims, with benchdnn's defaults and deductions."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.notation.entries import Entries, Window
from primd.schemas.notation.tokens import shapes

_MAX_LENGTH, _MAX_PIECES = 4096, 1024  # only a concat's shape can be longer
_DIMS_WITH_X = re.compile(r"(?<![0-9.])[0-9]++(x[0-9]++){5,}")


class Shape(NamedTuple):
    dims: dict[str, list[int]]  # by argument
    options: dict[str, Any]
    assumed: Sequence[str] = ()
    has_groups: bool = False


def read_shape(kind: str, text: str) -> Shape:
    if len(text) > _MAX_LENGTH and kind != "concat":
        raise InvalidArgument(f"the shape {brief(text)} is over {_MAX_LENGTH} characters long")
    return READERS[kind](text)


def _window_options(windows: list[Window]) -> dict[str, list[int]]:
    return {
        "strides": [window.stride for window in windows],
        "dilations": [window.dilation for window in windows],
        "padding_l": [window.padding_l for window in windows],
        "padding_r": [window.padding_r for window in windows],
    }


def _convolution(text: str, transposed: bool = False) -> Shape:
    entries = Entries(text, "g mb ic oc", "iokspd")
    windows = entries.windows(transposed)
    src, channels, groups = entries.tensor(), entries.integer("oc"), entries.integer("g", 1)
    if groups < 1 or src[1] % groups or channels % groups:
        raise InvalidArgument(
            f"g{groups} does not divide ic{src[1]} and oc{channels}; use a divisor"
        )
    dims = {
        "src": src,
        "weights": [channels, src[1] // groups, *(window.kernel for window in windows)],
        "bias": [channels],
        "dst": [src[0], channels, *(window.output_size for window in windows)],
    }
    options = {"groups": groups, **_window_options(windows)}
    return Shape(dims, options, entries.assumed, entries.has("g"))


def _pooling(text: str) -> Shape:
    entries = Entries(text, "mb ic", "iokspd", secondary="d")
    windows, src = entries.windows(transposed=False), entries.tensor()
    dims = {"src": src, "dst": [*src[:2], *(window.output_size for window in windows)]}
    options = {"kernel": [window.kernel for window in windows], **_window_options(windows)}
    return Shape(dims, options | {"allow_empty_windows": True}, entries.assumed)


def _rnn(text: str) -> Shape:
    """The options decide its tensors. Until they are read, the option "sizes" holds the entries."""
    entries = Entries(text, "l t mb sic slc dhc dic")
    sizes = {name: entries.integer(name, n) for name, n in (("l", 1), ("t", 1), ("mb", 2))}
    sizes["sic"] = entries.integer("sic")
    for name, like in (("slc", "sic"), ("dhc", "sic"), ("dic", "dhc")):
        sizes[name] = entries.integer(name, sizes[like])
    return Shape({}, {"sizes": sizes})


def _inner_product(text: str) -> Shape:
    entries = Entries(text, "mb ic oc", "i")
    src, channels = entries.tensor(), entries.integer("oc")
    dims = {"src": src, "weights": [channels, *src[1:]], "bias": [channels]}
    return Shape(dims | {"dst": [src[0], channels]}, {})


def _resampling(text: str) -> Shape:
    entries = Entries(text, "mb ic", "io")
    return Shape({"src": entries.tensor(), "dst": entries.tensor("o")}, {})


def _by_channel(text: str, scalars: str) -> Shape:
    """For normalizations and lrn. Entries name up to five dims, so primd writes more as 2x3x..."""
    dims_with_x = _DIMS_WITH_X.search(text.partition("n")[0])
    entries = Entries(
        text.replace(dims_with_x[0], "") if dims_with_x else text, f"mb ic {scalars}", "i"
    )
    src = shapes(dims_with_x[0], 1, 1)[0] if dims_with_x else entries.tensor()
    options: dict[str, Any] = {**entries.reals(epsilon="eps", alpha="alpha", beta="beta", k="k")}
    for name, option, default in (("g", "groups", 1), ("ls", "local_size", 5)):
        if name in scalars.split():
            options[option] = entries.integer(name, default)
    return Shape({"src": src, "dst": src}, options)


def _padded(operands: list[list[int]]) -> list[list[int]]:
    """benchdnn pads a shorter shape with 1s on the right, where NumPy would on the left."""
    rank = max(map(len, operands))
    return [dims + [1] * (rank - len(dims)) for dims in operands]


def _broadcast(*operands: list[int]) -> list[int]:
    rank = max(map(len, operands))
    columns = zip(*([1] * (rank - len(dims)) + dims for dims in operands), strict=True)
    return [next((n for n in column if n != 1), 1) for column in columns]


def _can_multiply(src: list[int], weights: list[int]) -> bool:
    batches = zip(src[:-2], weights[:-2], strict=True)
    return src[-1:] == weights[-2:-1] and all(m == n or 1 in (m, n) for m, n in batches)


def _matmul(text: str) -> Shape:
    assumed = []
    if text[:1].isdigit():
        src, weights, *stated_dst = shapes(text, 2, 3)
    else:  # the older mb2m6n10k4
        entries = Entries(text, "b mb m n k")
        batch = [entries.integer(name) for name in ("b", "mb") if entries.has(name)]
        m, n, k = map(entries.integer, "mnk")
        src, weights, stated_dst = [*batch, m, k], [*batch, k, n], []
    if len(weights) < len(src) and _can_multiply(*_padded([src, weights])):
        src, weights = _padded([src, weights])
    elif len(weights) != len(src):
        assumed.append("the shapes are aligned on the right, as in NumPy; benchdnn refuses them")
    dst = [*_broadcast(src[:-2], weights[:-2]), *src[-2:-1], weights[-1]]
    return Shape({"src": src, "weights": weights, "dst": (stated_dst or [dst])[0]}, {}, assumed)


def _binary(text: str) -> Shape:
    sources = _padded(shapes(text.partition(" ")[0], 2, 3))  # older lines end with dst's dims
    dims = {f"src{i}": each for i, each in enumerate(sources)}
    return Shape(dims | {"dst": _broadcast(*sources)}, {})


def _src_and(name: str, text: str) -> Shape:
    pair = shapes(text, 2, 2)
    src, other = _padded(pair) if name != "indices" and len(pair[1]) < len(pair[0]) else pair
    return Shape({"src": src, "dst": src, name: other}, {})


def _listed(text: str, **places: int) -> Shape:
    """For kinds that only primd's own lines name. Each argument has the dims at its place."""
    count = max(places.values()) + 1
    listed = shapes(text, count, count)
    return Shape({name: listed[place] for name, place in places.items()}, {})


def _attention(text: str) -> Shape:
    listed = dict(zip(("query", "key", "value", "mask"), shapes(text, 3, 4), strict=False))
    return Shape(listed | {"dst": [*listed["query"][:-1], listed["value"][-1]]}, {})


def _concat(text: str) -> Shape:
    sources = _padded(shapes(text.partition(" ")[0], 1, _MAX_PIECES))
    return Shape({f"src.{i}": dims for i, dims in enumerate(sources)}, {})


def _same_src_and_dst(text: str) -> Shape:
    """Dims such as 2x3x4x5, or mb2ic3ih4iw5 as in the earliest lines."""
    if text.startswith("mb"):
        return _by_channel(text, "")
    return Shape(dict.fromkeys(("src", "dst"), shapes(text, 1, 1)[0]), {})


READERS: dict[str, Callable[[str], Shape]] = {
    "attention": _attention,
    "batch_normalization": lambda text: _by_channel(text, "eps"),
    "binary": _binary,
    "concat": _concat,
    "convolution": _convolution,
    "deconvolution": lambda text: _convolution(text, transposed=True),
    "gather": lambda text: _src_and("indices", text),
    "gather_elements": lambda text: _listed(text, src=0, indices=1, dst=1),
    "group_normalization": lambda text: _by_channel(text, "g eps"),
    "inner_product": _inner_product,
    "iota": lambda text: _listed(text, dst=0),
    "lrn": lambda text: _by_channel(text, "ls alpha beta k"),
    "matmul": _matmul,
    "pad": lambda text: _listed(text, src=0, dst=1),
    "pooling": _pooling,
    "prelu": lambda text: _src_and("weights", text),
    "reduction": lambda text: _src_and("dst", text),
    "resampling": _resampling,
    "rnn": _rnn,
    "scatter": lambda text: _listed(text, src=0, indices=1, updates=2, dst=0),
    "top_k": lambda text: _listed(text, src=0, dst=1, dst_indices=1),
    **dict.fromkeys(
        ("cumulative", "eltwise", "layer_normalization", "reorder", "shuffle", "softmax", "sum"),
        _same_src_and_dst,
    ),
}
