"""ONNX's element types as dtypes, and its tensors as arrays."""

import numpy as np
from onnx import TensorProto, numpy_helper

from primd.engine.layout.dtypes import Array, Dims, DType
from primd.schemas.errors import Unreadable, Unsupported, brief

DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: DType.f32,
    TensorProto.BFLOAT16: DType.bf16,
    TensorProto.FLOAT16: DType.f16,
    TensorProto.DOUBLE: DType.f64,
    TensorProto.INT8: DType.s8,
    TensorProto.UINT8: DType.u8,
    TensorProto.INT32: DType.s32,
    TensorProto.INT64: DType.s64,
    TensorProto.BOOL: DType.boolean,
}
ELEMENT_TYPES = {dtype: code for code, dtype in DTYPES.items()}


def type_name(code: int) -> str:
    names = {number: name for name, number in TensorProto.DataType.items()}
    return names.get(code, str(code))


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise Unsupported(f"primd has no element type {type_name(code)}")
    return DTYPES[code]


def dims_of(tensor: TensorProto) -> Dims:
    if min(tensor.dims, default=0) < 0 or len(tensor.dims) > 32:
        raise _malformed(tensor)
    return tuple(tensor.dims)


def array_of(tensor: TensorProto, payload: memoryview | None = None) -> Array:
    """Of a tensor that holds its own data, or whose `raw_data` is `payload`."""
    assert tensor.data_location != TensorProto.EXTERNAL, "the library would open any path"
    dtype, dims = dtype_of(tensor.data_type), dims_of(tensor)
    try:
        if payload is not None:
            return np.frombuffer(payload, dtype.numpy).reshape(dims)
        return np.asarray(numpy_helper.to_array(tensor), dtype.numpy).reshape(dims)
    except (ValueError, TypeError, OverflowError):
        raise _malformed(tensor) from None


def _malformed(tensor: TensorProto) -> Unreadable:
    return Unreadable(
        f"the tensor {brief(tensor.name)} has dims {brief(list(tensor.dims))}, which its data does "
        "not fill; export the model again"
    )
