"""The arrays among a spec's constants. Small ones go in the spec, and the rest are uploaded."""

from collections.abc import Iterator, Mapping

import numpy as np

from primd._arrays import as_array, check_against_spec
from primd._calls import Spec, Tensors, to_json
from primd._errors import from_refusal
from primd._results import StoredTensor
from primd.schemas.dtype_names import wide_dtype_named
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.wire import DATATYPES, MAX_SPEC_BYTES, Array, Json, literal

_MAX_LITERAL_ELEMENTS, _MAX_LITERALS_BYTES = 1024, 1 << 20
_GROUP_TENSORS, _GROUP_BYTES = 512, 256 << 20
_PLACEHOLDER_ID = "0" * 32  # so that the spec is measured with its ids in it
_WIDE = [DATATYPES[name] for name in ("FP64", "INT64", "BOOL")]


def with_literals(spec: Spec, constants: Tensors) -> tuple[Spec, dict[str, Array]]:
    """The spec with `constants` in it, and those of its constants that must be uploaded."""
    given = spec.get("constants", {})
    if not isinstance(given, Mapping):
        message = f"constants: found {brief(given)}, but it should map names to tensors"
        raise from_refusal(InvalidArgument(message, field="constants"))
    entries = {**given, **constants}
    check_against_spec(spec, entries)
    arrays = {
        name: as_array(name, x)
        for name, x in entries.items()
        if not isinstance(x, StoredTensor | str | Mapping)
    }
    entries |= dict.fromkeys(arrays, _PLACEHOLDER_ID)
    spec = {**spec, "constants": entries}
    small = sorted((x.size, name) for name, x in arrays.items() if x.size <= _MAX_LITERAL_ELEMENTS)
    room = min(MAX_SPEC_BYTES - len(to_json(spec)), _MAX_LITERALS_BYTES) if small else 0
    for _, name in small:
        entry = literal(arrays[name])
        if _keeps_bits(entry, arrays[name]):
            room -= len(to_json(entry))
            if room < 0:
                break
            entries[name] = entry
            del arrays[name]
    return spec, arrays


def upload_groups(
    spec: Spec, arrays: Mapping[str, Array]
) -> Iterator[tuple[dict[str, Array], bool]]:
    """Uploads that each fit a server's usual limits on one message, whatever the model's size.

    Each comes with its `keep_dtypes`, which is set for the arrays that the spec wants wide.
    """
    wide = {n for n, x in arrays.items() if x.dtype in _WIDE and wide_dtype_named(spec, n)}
    for keeps_dtypes in (False, True):
        group: dict[str, Array] = {}
        size = 0
        for name, array in arrays.items():
            if (name in wide) != keeps_dtypes:
                continue
            if group and (len(group) == _GROUP_TENSORS or size + array.nbytes > _GROUP_BYTES):
                yield group, keeps_dtypes
                group, size = {}, 0
            group[name] = array
            size += array.nbytes
        if group:
            yield group, keeps_dtypes


def split_for_model(spec: Spec, constants: Tensors) -> tuple[Spec, dict[str, Array]]:
    """As `with_literals`, for a model, whose large constants go in the same message."""
    spec, large = with_literals(spec, constants)
    small = {name: x for name, x in spec["constants"].items() if name not in large}
    rest = {field: x for field, x in spec.items() if field != "constants"}
    return {**rest, "constants": small} if small else rest, large


def with_uploads(spec: Spec, stored: Mapping[str, StoredTensor]) -> Spec:
    return {**spec, "constants": {**spec["constants"], **stored}}


def _keeps_bits(entry: Json, array: Array) -> bool:
    """JSON has one NaN, and a process that flushes subnormal numbers reads them as zero."""
    if array.dtype.kind in "biu":
        return True
    return np.array(entry["data"], np.float64).astype(array.dtype).tobytes() == array.tobytes()
