"""What callers pass as a tensor, turned into an array. PyTorch is understood but never imported."""

import sys
from typing import Any

import numpy as np

from primd._errors import from_refusal
from primd.schemas import wire
from primd.schemas.errors import InvalidArgument, Refusal
from primd.schemas.wire import DATATYPE_OF, Array


def is_tensor(x: object) -> bool:
    """Whether `x` is a NumPy array or a PyTorch tensor."""
    return isinstance(x, np.ndarray) or _is_torch(x)


def as_array(name: str, tensor: Any) -> Array:
    """Row-major, little-endian and of a wire datatype. It shares `tensor`'s memory if it can."""
    if type(tensor) is np.ndarray and tensor.dtype in DATATYPE_OF and tensor.flags.c_contiguous:
        return tensor
    try:
        array = _from_torch(name, tensor) if _is_torch(tensor) else np.asarray(tensor)
        return wire.as_wire_array(name, array)
    except Refusal as refusal:
        raise from_refusal(refusal) from None


def _is_torch(x: object) -> bool:
    # Whoever holds a PyTorch tensor has imported torch.
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def _from_torch(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.device.type == "meta":
        raise _refusal(name, "is a meta tensor, which has no data; load its values")
    if tensor.device.type != "cpu":
        raise _refusal(name, f"is on the device {tensor.device}; pass tensor.cpu()")
    if tensor.layout != torch.strided:
        raise _refusal(name, f"has the layout {tensor.layout}; pass tensor.to_dense()")
    if tensor.is_quantized:
        raise _refusal(name, "is a quantized tensor; pass tensor.int_repr(), with its scales")
    try:
        plain = tensor.detach().resolve_conj().resolve_neg()
        if plain.dtype == torch.bfloat16:  # which NumPy itself lacks
            return np.asarray(plain.view(torch.int16).numpy()).view(wire.DATATYPES["BF16"])
        return np.asarray(plain.numpy())
    except TypeError:
        raise wire.unknown_dtype(name, tensor.dtype) from None
    except RuntimeError as error:  # a nested tensor, or a subclass with no memory of its own
        raise _refusal(name, f"cannot be read ({error!s:.200}); pass a plain tensor") from None


def _refusal(name: str, fault: str) -> InvalidArgument:
    return InvalidArgument(f"{name} {fault}", field=name)
