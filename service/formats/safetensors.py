"""The header of a `.safetensors` file.

The library of that name copies every tensor that it reads. With just the header, an upload streams
into its buffers and a stored file is mapped.
"""

import math

from primd.engine.layout.dtypes import CACHE_LINE, Array
from primd.engine.limits import Limits
from primd.engine.literals import read_shape
from primd.schemas.errors import InvalidArgument, Unreadable, brief
from primd.schemas.json_values import dumps
from primd.schemas.wire import DATATYPES, TensorType
from primd.service.formats import json_text

LENGTH_BYTES = 8
IF_WRONG_SIZE = "that the file is whole, and sent as binary"  # what to check
_DATATYPE_BY_NAME = {
    "F32": "FP32",
    "BF16": "BF16",
    "F16": "FP16",
    "I32": "INT32",
    "I8": "INT8",
    "U8": "UINT8",
    "F64": "FP64",
    "I64": "INT64",
    "BOOL": "BOOL",
    "F8_E4M3": "FP8_E4M3",
    "F8_E5M2": "FP8_E5M2",
}
_DTYPES = {name: DATATYPES[datatype] for name, datatype in _DATATYPE_BY_NAME.items()}
_NAME_OF = {dtype: name for name, dtype in _DTYPES.items()}
_DTYPES |= dict.fromkeys(("F8_E8M0", "F4"), DATATYPES["UINT8"])  # as they travel in a message


def starts_like(prefix: bytes) -> bool:
    return prefix[4 : LENGTH_BYTES + 1] == b"\0\0\0\0{"


def header_length(prefix: bytes) -> int:
    return int.from_bytes(prefix[:LENGTH_BYTES], "little")


def check_header_length(text: bytes, length: int) -> None:
    if len(text) < length:
        raise Unreadable(
            f"the safetensors header should be {length} bytes but the body has only {len(text)}; "
            "send the whole file, as binary"
        )


def read_header(text: bytes, limits: Limits | None = None) -> dict[str, TensorType]:
    """The tensors, in the order of their bytes."""
    entries = json_text.loads(text, 8, "the safetensors header")
    try:
        entries.pop("__metadata__", None)
        (limits or Limits()).check("max_arguments", len(entries), "tensors")
        json_text.check_structure(entries, "the safetensors header")
        ordered = sorted(entries.items(), key=lambda item: item[1]["data_offsets"])
        fields = [(name, e["dtype"], e["shape"], e["data_offsets"]) for name, e in ordered]
    except (AttributeError, KeyError, TypeError):
        message = "the safetensors header lacks a dtype, shape or data_offsets; write it again"
        raise Unreadable(message) from None
    types, end = {}, 0
    for name, dtype, shape, offsets in fields:
        if not isinstance(dtype, str) or dtype not in _DTYPES:
            names = ", ".join(_DTYPES)
            message = f"{brief(name)} has dtype {brief(dtype)}; convert it to one of: {names}"
            raise InvalidArgument(message, field=name)
        dims = read_shape(name, shape)
        dims = ((math.prod(dims) + 1) // 2,) if dtype == "F4" else dims
        types[name] = TensorType(_DTYPES[dtype], dims)
        wanted = [end, end := end + types[name].nbytes]
        if offsets != wanted:
            message = (
                f"{brief(name)} has data_offsets {brief(offsets)}, not {wanted}; write it again"
            )
            raise Unreadable(message, field=name)
    return types


def header(name: str, array: Array) -> bytes:
    """What precedes the bytes of a file's only tensor, padded up to a cache line."""
    entry = {
        "dtype": _NAME_OF[array.dtype],
        "shape": array.shape,
        "data_offsets": [0, array.nbytes],
    }
    text = dumps({name: entry})
    text += b" " * (-(LENGTH_BYTES + len(text)) % CACHE_LINE)
    return len(text).to_bytes(LENGTH_BYTES, "little") + text
