"""NumPy's `.npy` files, in either byte or axis order. Nothing is ever unpickled."""

import io
import warnings

import numpy as np
from numpy.lib import format as npy

from engine.core.dtypes import Array
from primd._wire import Head, sendable
from schemas.errors import InvalidArgument, Unreadable
from service.formats.tensors import read_shape

MAGIC = npy.MAGIC_PREFIX
MEDIA_TYPE = "application/x-npy"
_MAX_HEADER = 16384


def read(name: str, content: bytes | bytearray) -> Array:
    if not content.startswith(MAGIC):
        found = "a zip or .npz archive" if content.startswith(b"PK") else "not a .npy file"
        raise Unreadable(f"{name} is {found}; write it with numpy.save", field=name)
    stream = io.BytesIO(content[:_MAX_HEADER])
    try:
        old = npy.read_magic(stream) == (1, 0)
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = (
                npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            )(stream)
    except Exception:  # NumPy evaluates the header as a Python literal, which fails in many ways
        message = f"{name} has a damaged .npy header; write it again with numpy.save"
        raise Unreadable(message, field=name) from None
    if dtype.hasobject or dtype.subdtype:
        raise InvalidArgument(
            f"{name} holds Python objects or records; save plain numbers", field=name
        )
    sendable(name, np.empty(0, dtype))
    head, found_bytes = Head(dtype, read_shape(name, shape)), len(content) - stream.tell()
    if found_bytes != head.nbytes:
        raise Unreadable(
            f"{name} has {found_bytes} bytes of data but its header promises {head.nbytes}; "
            "send the whole file, as binary",
            field=name,
        )
    flat = np.frombuffer(content, dtype, offset=stream.tell())
    array = sendable(name, flat.reshape(head.shape, order="F" if fortran else "C"))
    return array if array.flags.aligned else array.copy()


def header(array: Array) -> bytes:
    """What precedes `array`'s bytes in its file."""
    stream = io.BytesIO()
    descr = "<V2" if array.dtype.name == "bfloat16" else array.dtype.str
    npy.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": array.shape}
    )
    return stream.getvalue()
