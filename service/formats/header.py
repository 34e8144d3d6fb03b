"""A message's JSON, checked and with its `data` as arrays. It may be read in a worker."""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from primd.engine.layout.dtypes import Array, DType
from primd.engine.limits import Limits
from primd.engine.literals import read_data, read_datatype, read_shape
from primd.schemas.errors import InvalidArgument, Unreadable, brief
from primd.schemas.wire import DATATYPE_OF, TensorType
from primd.service.formats import fields, foreign, json_text


class DeclaredType(NamedTuple):
    """What a message says of a stored tensor, besides its id."""

    dtype: np.dtype[Any] | None
    shape: tuple[int, ...] | None


class Header(NamedTuple):
    document: dict[str, Any]  # without its inputs
    arrays: dict[str, Array]
    pending: dict[str, TensorType]
    stored: dict[str, str]
    declared: dict[str, DeclaredType]


def read(text: bytes, max_depth: int, limits: Limits, what: str) -> Header:
    document = json_text.loads(text, max_depth, what)
    entries = document.pop("inputs", []) if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise InvalidArgument(
            'a message is a JSON object whose "inputs" is a list of '
            '{"name", "datatype", "shape", "data"}',
            field="inputs",
        )
    if "weight_map" in document:
        raise foreign.shard_index(what)
    limits.check("max_arguments", len(entries), "inputs", "inputs")
    if len(text) > json_text.INLINE_BYTES:
        rest = [{**x, "data": None} if isinstance(x, dict) else x for x in entries]
        json_text.check_structure([document, rest], what)
    fields.checked_parameters(document, fields.MESSAGE)
    if outputs := document.get("outputs"):
        _check_outputs(outputs, limits)
    header, names = Header(document, {}, {}, {}, {}), set()
    for index, entry in enumerate(entries):
        name = entry.get("name") if isinstance(entry, dict) else None
        if not isinstance(name, str):
            raise InvalidArgument(f'input {index} has no "name"; add one', field=f"inputs.{index}")
        if name in names:
            raise fields.sent_twice(name)
        names.add(name)
        _add_input(header, name, entry)
    return header


def length_of_json(start: bytes) -> int | None:
    """The bytes of the JSON object that a body starts with, if it ends within `start`."""
    text = start.decode("latin-1")
    opening = len(text) - len(text.lstrip("\xef\xbb\xbf \t\r\n"))  # after any BOM
    try:
        document, end = json.JSONDecoder().raw_decode(text, opening)
    except (ValueError, RecursionError):
        return None
    return end if isinstance(document, dict) else None


def wrong_size(described: int, found: int, advice: str) -> Unreadable:
    following = "more" if found > described else f"only {found}"
    return Unreadable(
        f"the header describes {described} bytes of tensors but {following} follow it; "
        f"check {advice}"
    )


def check_stored(name: str, declared: DeclaredType, array: Array) -> None:
    """A stored tensor is used as it is, so its declared type must be its own."""
    same_type = declared.dtype is None or DType.of(declared.dtype) == DType.of(array.dtype)
    shape = array.shape if declared.shape is None else declared.shape
    declared_dims, stored_dims = ([n for n in dims if n != 1] for dims in (shape, array.shape))
    either_flat = (
        min(len(declared_dims), len(stored_dims)) <= 1 and math.prod(declared_dims) == array.size
    )
    if not (same_type and (declared_dims == stored_dims or either_flat)):
        raise InvalidArgument(
            f"{brief(name)} is a stored {DATATYPE_OF[array.dtype]} tensor of shape "
            f"{list(array.shape)}, not as described here; leave out its datatype and shape",
            field=name,
        )


def _check_outputs(outputs: object, limits: Limits) -> None:
    if not isinstance(outputs, list):
        raise InvalidArgument('outputs is a list such as [{"name": "dst"}]', field="outputs")
    limits.check("max_arguments", len(outputs), "outputs", "outputs")
    for index, entry in enumerate(outputs):
        if isinstance(entry, dict):
            fields.checked_parameters(entry, fields.OUTPUT, f"outputs.{index}.")


def _add_input(header: Header, name: str, entry: dict[str, Any]) -> None:
    parameters = fields.checked_parameters(entry, fields.INPUT, f"{name}.")
    size, stored = parameters.get("binary_data_size"), parameters.get("tensor_id")
    if [size, stored, entry.get("data")].count(None) != 2:
        raise InvalidArgument(
            f"{brief(name)} needs just one of data, parameters.binary_data_size and "
            "parameters.tensor_id",
            field=name,
        )
    datatype, shape = entry.get("datatype"), entry.get("shape")
    if stored is not None:
        header.stored[name] = stored
        if datatype is not None or shape is not None:
            header.declared[name] = DeclaredType(
                None if datatype is None else read_datatype(name, datatype),
                None if shape is None else read_shape(name, shape),
            )
    elif size is None:
        header.arrays[name] = read_data(name, entry)
    else:
        found = header.pending[name] = TensorType(
            read_datatype(name, datatype), read_shape(name, shape)
        )
        if size != found.nbytes:
            raise InvalidArgument(
                f"{brief(name)} has binary_data_size {brief(size)} but {found.dtype} of shape "
                f"{list(found.shape)} takes {found.nbytes}; make them agree",
                field=name,
            )
