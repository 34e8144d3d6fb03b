"""NumPy's `.npy` files, in either byte or axis order. Nothing is ever unpickled."""

import io
import threading
import warnings

import numpy as np
from numpy.lib import format as npy

from primd.engine.layout.dtypes import Array
from primd.engine.literals import read_shape
from primd.schemas.errors import InvalidArgument, Unreadable, brief
from primd.schemas.wire import TensorType, as_wire_array
from primd.service.formats import foreign, safetensors

MAGIC = npy.MAGIC_PREFIX
MEDIA_TYPE = "application/x-npy"
_MAX_HEADER = 16384
_warnings_lock = threading.Lock()  # catch_warnings swaps a global


def read(name: str, content: bytes | memoryview) -> Array:
    start = bytes(content[:_MAX_HEADER])
    if not start.startswith(MAGIC):
        foreign.refuse(brief(name), start, name)
        foreign.refuse_shard_index(brief(name), start, name)
        if safetensors.starts_like(start):
            message = "is a .safetensors file; send it as a whole body, as to POST /v1/tensors"
        else:
            message = f"is {'not a .npy file' if start else 'empty'}; write it with numpy.save"
        raise Unreadable(f"{brief(name)} {message}", field=name)
    stream = io.BytesIO(start)
    try:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        with _warnings_lock, warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = (
                npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            )(stream)
    except Exception:  # NumPy evaluates the header as a Python literal, which fails in many ways
        message = f"{brief(name)} has a damaged .npy header; write it again with numpy.save"
        raise Unreadable(message, field=name) from None
    if dtype.hasobject or dtype.subdtype:
        raise InvalidArgument(
            f"{brief(name)} holds Python objects or records; save plain numbers", field=name
        )
    as_wire_array(name, np.empty(0, dtype))  # which refuses an unknown dtype
    declared, found_bytes = TensorType(dtype, read_shape(name, shape)), len(content) - stream.tell()
    if found_bytes != declared.nbytes:
        raise Unreadable(
            f"{brief(name)} has {found_bytes} bytes of data but its header promises "
            f"{declared.nbytes}; send the whole file, as binary",
            field=name,
        )
    flat = np.frombuffer(content, dtype, offset=stream.tell())
    array = flat.reshape(declared.shape, order="F" if fortran else "C")
    if dtype == np.dtype("V2"):  # as integers, NumPy aligns bf16 and copies it without the GIL
        return as_wire_array(name, np.require(array.view("u2"), None, ["C", "A"]).view(dtype))
    return as_wire_array(name, np.require(array, None, ["C", "A"]))


def header(array: Array) -> bytes:
    """What precedes `array`'s bytes in its file."""
    stream = io.BytesIO()
    is_foreign = array.dtype.type.__module__ != "numpy"  # bf16 and f8, which are just bytes there
    descr = f"<V{array.itemsize}" if is_foreign else array.dtype.str
    npy.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": array.shape}
    )
    return stream.getvalue()
