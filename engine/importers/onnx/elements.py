"""ONNX's element types as dtypes, and its tensors as arrays."""

import numpy as np
from onnx import TensorProto, numpy_helper

from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.schemas.errors import Unreadable, Unsupported, brief
from primd.schemas.wire import as_bytes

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
_FLOAT8E8M0 = 24  # which onnx names from 1.19 on
# Only of the initializers that DequantizeLinear reads.
WEIGHT_DTYPES: dict[int, DType] = {
    TensorProto.INT4: DType.s4,
    TensorProto.UINT4: DType.u4,
    TensorProto.FLOAT4E2M1: DType.f4_e2m1,
    TensorProto.FLOAT8E4M3FN: DType.f8_e4m3,
    TensorProto.FLOAT8E5M2: DType.f8_e5m2,
    _FLOAT8E8M0: DType.e8m0,
}
ELEMENT_TYPES = {dtype: code for code, dtype in DTYPES.items()}


def type_name(code: int) -> str:
    names = {number: name for name, number in TensorProto.DataType.items()}
    return names.get(code, str(code))


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise Unsupported(f"primd has no element type {type_name(code)}")
    return DTYPES[code]


def memory_of(tensor: TensorProto) -> Memory:
    dtype = WEIGHT_DTYPES.get(tensor.data_type) or dtype_of(tensor.data_type)
    return Memory.dense(dims_of(tensor), dtype)


def dims_of(tensor: TensorProto) -> Dims:
    if min(tensor.dims, default=0) < 0 or len(tensor.dims) > 32:
        raise _malformed(tensor)
    return tuple(tensor.dims)


def array_of(tensor: TensorProto, payload: memoryview | None = None) -> Array:
    """The data that the tensor holds, or else `payload` as its `raw_data`. 4 bits stay packed."""
    assert tensor.data_location != TensorProto.EXTERNAL, "the library would open any path"
    md = memory_of(tensor)
    try:
        if payload is not None:
            return np.frombuffer(payload, md.dtype.numpy).reshape(md.wire_shape)
        array = np.asarray(numpy_helper.to_array(tensor), md.dtype.element).reshape(md.dims)
        return as_bytes(array) if md.dtype.is_sent_as_bytes else array
    except (ValueError, TypeError, OverflowError):
        raise _malformed(tensor) from None


def _malformed(tensor: TensorProto) -> Unreadable:
    return Unreadable(
        f"the tensor {brief(tensor.name)} has dims {brief(list(tensor.dims))}, which its data does "
        "not fill; export the model again"
    )
