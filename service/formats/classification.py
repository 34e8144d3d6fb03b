"""Triton's classification extension: an output's highest values, as `"<value>:<index>"` strings.

The first dim is the batch, unless it is the only one, and an index counts through all the others.
"""

import math
from collections.abc import Iterator

import numpy as np

from primd.engine.layout.dtypes import Array, Dims
from primd.service.formats import json_text

_BLOCK = 1 << 16  # elements ranked at once, unless one row has more
_BYTES_PER_ELEMENT = 64  # of the sort's keys and indices, when all values tie


def result_shape(shape: Dims, count: int) -> Dims:
    batch = shape[:1] if len(shape) > 1 else ()
    return (*batch, min(count, _classes(shape)))


def scratch_bytes(shape: Dims) -> int:
    return _BYTES_PER_ELEMENT * min(math.prod(shape), max(_classes(shape), _BLOCK))


def strings(array: Array, count: int) -> Iterator[list[bytes]]:
    """The result in row-major order, in lists short enough to handle without a pause."""
    if not array.size:
        return
    rows = array.reshape(-1, _classes(array.shape))
    step = max(1, _BLOCK // rows.shape[1])
    for start in range(0, len(rows), step):
        block = json_text.as_standard_dtype(rows[start : start + step])
        block = block.view(np.uint8) if block.dtype == bool else block
        values, indices = _highest(block, min(count, rows.shape[1]))
        for texts in zip(json_text.numbers(values), json_text.numbers(indices), strict=True):
            words = (text.replace(b'"', b"").split(b",") for text in texts)
            yield [b"%b:%b" % pair for pair in zip(*words, strict=True)]


def as_json(strings: list[bytes]) -> bytes:
    return b'"%b"' % b'","'.join(strings)


def as_binary(strings: list[bytes]) -> bytes:
    return b"".join([len(string).to_bytes(4, "little") + string for string in strings])


def _classes(shape: Dims) -> int:
    return math.prod(shape[1:] or shape)


def _highest(rows: Array, count: int) -> tuple[Array, Array]:
    """Values and indices, highest first. NaN is highest, and of equals the first comes first."""
    lowest_kept = np.partition(rows, -count, axis=1)[:, -count, None]
    row, index = np.nonzero(~(rows < lowest_kept))  # with ties, more than `count` in a row
    value = rows[row, index]
    order = np.lexsort((-index, value, -row))[::-1]
    row_starts = np.searchsorted(row, np.arange(len(rows)))
    kept = order[row_starts[:, None] + np.arange(count)]
    return value[kept], index[kept]
