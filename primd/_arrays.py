"""What callers pass as a tensor, turned into an array. PyTorch is understood but never imported."""

import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from primd._errors import from_refusal
from primd.schemas import wire
from primd.schemas.dtype_names import DTYPE_NAMES, descriptor_of
from primd.schemas.errors import InvalidArgument, Refusal
from primd.schemas.wire import DATATYPE_OF, Array

_NOT_IN_NUMPY = {
    "torch.bfloat16": "BF16",
    "torch.float8_e4m3fn": "FP8_E4M3",
    "torch.float8_e5m2": "FP8_E5M2",
}


def is_tensor(x: object) -> bool:
    """Whether `x` is a NumPy array or a PyTorch tensor."""
    return isinstance(x, np.ndarray) or _is_torch(x)


def as_array(name: str, tensor: Any) -> Array:
    """Row-major, little-endian and of a wire datatype. It shares `tensor`'s memory if it can."""
    try:
        if type(tensor) is np.ndarray:
            array = tensor
        else:
            array = _from_torch(name, tensor) if _is_torch(tensor) else _from_other(name, tensor)
        if array.dtype in DATATYPE_OF and array.flags.c_contiguous:
            return array
        if array.dtype in wire.SENT_AS_BYTES:
            return wire.as_bytes(array)
        return wire.as_wire_array(name, array)
    except Refusal as refusal:
        raise from_refusal(refusal) from None


def check_before_packing(
    tensors: Mapping[str, object], descriptor: Callable[[str], Mapping[str, Any]]
) -> None:
    """A 4-bit or e8m0 array travels as bytes, whose dtype and shape the server cannot check."""
    for name, x in tensors.items():
        if not isinstance(x, np.ndarray) or x.dtype not in wire.SENT_AS_BYTES:
            continue
        md, dtype = descriptor(name), DTYPE_NAMES[x.dtype.name]
        given = md.get("dtype")
        if DTYPE_NAMES.get(str(getattr(given, "__name__", given)).lower()) != dtype:
            message = f'{name} is {x.dtype}, so the spec must give it "dtype": "{dtype}"'
            raise from_refusal(InvalidArgument(message, field=name))
        shape, wanted = [n for n in x.shape if n != 1], _element_shape(md)
        if wanted is not None and shape not in (wanted, [math.prod(wanted)]):
            message = (
                f"{name} has shape {list(x.shape)} but needs {wanted}; pass it in memory order"
            )
            raise from_refusal(InvalidArgument(message, field=name))


def _element_shape(md: Mapping[str, Any]) -> list[int] | None:
    """Without dims of 1. None unless the layout is a plain order of the letters."""
    dims, letters = md.get("dims"), "abcdefghijkl"
    if not isinstance(dims, list | tuple) or md.get("strides") or md.get("offset"):
        return None
    tag = str(md.get("tag") or letters[: len(dims)])
    if sorted(tag) != list(letters[: len(dims)]) or not all(isinstance(n, int) for n in dims):
        return None
    return [n for letter in tag if (n := dims[letters.index(letter)]) != 1]


def check_against_spec(spec: Mapping[str, Any], tensors: Mapping[str, object]) -> None:
    if "kind" in spec:  # a problem string or a model's name leaves the descriptors to the server
        check_before_packing(tensors, partial(descriptor_of, spec))


def is_torch_dtype(x: object) -> bool:
    return isinstance(x, _torch_class("dtype"))


def _is_torch(x: object) -> bool:
    return isinstance(x, _torch_class("Tensor"))


def _torch_class(name: str) -> Any:
    """Whoever holds one of its objects has imported torch. Nothing is an instance of `()`."""
    return getattr(sys.modules.get("torch"), name, ())


def _from_other(name: str, tensor: object) -> Array:
    try:
        return np.asarray(tensor)
    except (TypeError, RuntimeError, ValueError) as error:  # such as rows of unequal length
        message = f"{name} is no array ({error!s:.200}); pass an array or a tensor"
        raise InvalidArgument(message, field=name) from None


def _from_torch(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    try:
        plain = tensor.detach() if tensor.requires_grad else tensor
        if plain.is_neg():  # a lazy negation, such as the imaginary part of a conjugate
            plain = plain.resolve_neg()
        if datatype := _NOT_IN_NUMPY.get(str(plain.dtype)):
            words = plain.view(torch.int16 if plain.element_size() == 2 else torch.uint8)
            return np.asarray(words.numpy()).view(wire.DATATYPES[datatype])
        return np.asarray(plain.numpy())
    except (TypeError, RuntimeError, ValueError) as error:
        raise _why_unreadable(name, tensor, error) from None


def _why_unreadable(name: str, tensor: Any, error: Exception) -> InvalidArgument:
    if tensor.is_meta:
        fault = "is a meta tensor, which has no data; load its values"
    elif not tensor.is_cpu:
        fault = f"is on the device {tensor.device}; pass tensor.cpu()"
    elif tensor.is_nested:
        fault = "is a nested tensor; pass tensor.to_padded_tensor(0)"
    elif tensor.layout != sys.modules["torch"].strided:
        fault = f"has the layout {tensor.layout}; pass tensor.to_dense()"
    elif tensor.is_quantized:
        fault = "is a quantized tensor; pass tensor.int_repr(), with its scales"
    elif isinstance(error, TypeError) or tensor.is_complex():
        return wire.unknown_dtype(name, tensor.dtype)
    else:  # such as a subclass with no memory of its own
        fault = f"cannot be read ({error!s:.200}); pass a plain tensor"
    return InvalidArgument(f"{name} {fault}", field=name)
