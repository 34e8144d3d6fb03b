"""The arrays among a spec's constants. Small ones go in the spec, and the rest are uploaded."""

from collections.abc import Iterator, Mapping

import numpy as np

from primd._arrays import as_array
from primd._calls import Spec, Tensors, to_json
from primd._errors import from_refusal
from primd._results import StoredTensor
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.wire import MAX_SPEC_BYTES, Array, Json, literal

_MAX_ELEMENTS, _MAX_TOTAL_BYTES = 1024, 1 << 20
_BATCH_TENSORS, _BATCH_BYTES = 512, 256 << 20
_ANY_ID = "0" * 32


def with_literals(spec: Spec, constants: Tensors) -> tuple[Spec, dict[str, Array]]:
    """The spec with `constants` in it, and those of its constants that must be uploaded."""
    given = spec.get("constants", {})
    if not isinstance(given, Mapping):
        message = f"constants: found {brief(given)}, but it should map names to tensors"
        raise from_refusal(InvalidArgument(message, field="constants"))
    entries = {**given, **constants}
    arrays = {
        name: as_array(name, x)
        for name, x in entries.items()
        if not isinstance(x, StoredTensor | str | Mapping)
    }
    entries |= dict.fromkeys(arrays, _ANY_ID)
    spec = {**spec, "constants": entries}
    small = sorted((x.size, name) for name, x in arrays.items() if x.size <= _MAX_ELEMENTS)
    room = min(MAX_SPEC_BYTES - len(to_json(spec)), _MAX_TOTAL_BYTES) if small else 0
    for _, name in small:
        entry = literal(arrays[name])
        if _keeps_bits(entry, arrays[name]):
            room -= len(to_json(entry))
            if room < 0:
                break
            entries[name] = entry
            del arrays[name]
    return spec, arrays


def batches(arrays: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Uploads that each fit a server's usual limits on one message, whatever the model's size."""
    batch: dict[str, Array] = {}
    size = 0
    for name, array in arrays.items():
        if batch and (len(batch) == _BATCH_TENSORS or size + array.nbytes > _BATCH_BYTES):
            yield batch
            batch, size = {}, 0
        batch[name] = array
        size += array.nbytes
    if batch:
        yield batch


def with_uploads(spec: Spec, stored: Mapping[str, StoredTensor]) -> Spec:
    return {**spec, "constants": {**spec["constants"], **stored}}


def _keeps_bits(entry: Json, array: Array) -> bool:
    """JSON has one NaN, and a process that flushes subnormal numbers reads them as zero."""
    if array.dtype.kind in "biu":
        return True
    return np.array(entry["data"], np.float64).astype(array.dtype).tobytes() == array.tobytes()
