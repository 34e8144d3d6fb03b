"""Message framing, for client and server alike: a JSON header, then each tensor's raw bytes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from primd.schemas.errors import InvalidArgument
from primd.schemas.json_values import number

Array = NDArray[Any]
Json = dict[str, Any]
MAX_SPEC_BYTES = 2 << 20
HEADER_LENGTH = "inference-header-content-length"
ACTUAL = "actual."  # before the name of an output that is sent to be judged
DATATYPES: dict[str, np.dtype[Any]] = {
    "FP32": np.dtype("<f4"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "FP16": np.dtype("<f2"),
    "INT32": np.dtype("<i4"),
    "INT8": np.dtype("i1"),
    "UINT8": np.dtype("u1"),
    "FP64": np.dtype("<f8"),
    "INT64": np.dtype("<i8"),
    "BOOL": np.dtype("?"),
    "FP8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "FP8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
}
DATATYPE_OF = {dtype: name for name, dtype in DATATYPES.items()}
# These have no datatype. They travel as UINT8, and only a descriptor says what the bytes are.
FOUR_BIT = [np.dtype(x) for x in (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)]
SENT_AS_BYTES = {*FOUR_BIT, np.dtype(ml_dtypes.float8_e8m0fnu)}
_SLICE = 1 << 20


class TensorType(NamedTuple):
    """A tensor's dtype and shape, which are known before its bytes arrive."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def as_wire_array(name: str, array: Array) -> Array:
    """`array` as the wire wants it: row-major, little-endian, and of a known datatype."""
    if array.dtype == np.dtype("V2"):  # how NumPy's files hold bf16
        array = array.view(DATATYPES["BF16"])
    dtype = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
    if dtype not in DATATYPE_OF:
        raise unknown_dtype(name, array.dtype)
    return np.asarray(array, dtype, order="C")


def as_bytes(array: Array) -> Array:
    """One of `SENT_AS_BYTES`. 4-bit elements go flat, two a byte, the first in the low half."""
    codes = np.ascontiguousarray(array).view(np.uint8)
    if array.dtype not in FOUR_BIT:
        return codes
    pairs = codes.reshape(-1)[::2] & 15
    pairs[: codes.size // 2] |= codes.reshape(-1)[1::2] << 4
    return pairs


def unknown_dtype(name: str, dtype: object) -> InvalidArgument:
    names = ", ".join(map(str, DATATYPE_OF))
    message = f"{name} has dtype {dtype!s:.60}; convert it to one of: {names}"
    return InvalidArgument(message, field=name)


def entry(name: str, array: Array) -> dict[str, Any]:
    """The header's entry for a tensor that follows it in binary."""
    return {
        "name": name,
        "datatype": DATATYPE_OF[array.dtype],
        "shape": array.shape,
        "parameters": {"binary_data_size": array.nbytes},
    }


def literal(array: Array) -> Json:
    """A tensor as a spec's `constants` may hold it. Only a NaN's sign and payload are lost."""
    values = array.reshape(-1).tolist()
    data = values if array.dtype.kind in "biu" else list(map(number, values))
    return {"datatype": DATATYPE_OF[array.dtype], "shape": list(array.shape), "data": data}


def raw(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def framed(header: bytes, arrays: Sequence[Array]) -> Iterator[bytes | memoryview]:
    """The message in pieces: one if it is small, and otherwise slices that copy nothing."""
    if sum([array.nbytes for array in arrays]) < _SLICE // 16:
        yield b"".join([header, *[array.tobytes() for array in arrays]])
        return
    yield header
    for view in map(raw, arrays):
        for start in range(0, len(view), _SLICE):
            yield view[start : start + _SLICE]


class Payloads:
    """Copies a stream of bytes into one buffer for each tensor; in a message they are unaligned."""

    def __init__(
        self,
        types: Iterable[TensorType],
        allocate: Callable[[tuple[int, ...], Any], Array] = np.empty,
    ) -> None:
        self.arrays = [allocate(shape, dtype) for dtype, shape in types]
        self.missing = sum([array.nbytes for array in self.arrays])  # negative if too many came
        self._unfilled = [raw(array) for array in reversed(self.arrays) if array.size]

    def feed(self, chunk: bytes | memoryview) -> None:
        self.missing -= len(chunk)
        rest = memoryview(chunk)
        while rest and self._unfilled:
            target = self._unfilled.pop()
            count = min(len(target), len(rest))
            target[:count], rest = rest[:count], rest[count:]
            if count < len(target):
                self._unfilled.append(target[count:])
