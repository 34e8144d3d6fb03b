"""Calls of one model that run as one, joined along their first dim. No bit of any may change."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from primd.engine.layout.dtypes import Array, Dims
from primd.engine.resolved import ResolvedSpec
from primd.engine.sample_calls import Run, Sampler, Tensors, has_nan, usual_types
from primd.engine.verbosity import Verbosity
from primd.schemas.errors import InvalidArgument, OverLimit, Unsupported, brief
from primd.schemas.models import MAX_BATCH
from primd.schemas.wire import Json, TensorType

_CHECKED_ROWS = 8
_EXTREME_SCALES = (0, 100, -1e4)  # a rule that looks at all rows may show only at such values


class Call(NamedTuple):
    inputs: Mapping[str, Array]
    output_shapes: Sequence[Dims]  # as it would have them alone
    wanted: Verbosity


class CannotBatch(Unsupported):
    """The model does not treat its rows apart, or that could not be shown."""

    @staticmethod
    def because(reason: str) -> "CannotBatch":
        return CannotBatch(f"calls of this model cannot be batched: {reason}", field="max_batch")


def checked_max_batch(rows: int) -> int:
    """Gives 0, which means no batching, for 1 row too."""
    if not 0 <= rows <= MAX_BATCH:
        message = f"max_batch is {brief(rows)}; give a count of rows, up to {MAX_BATCH}"
        raise InvalidArgument(message, field="max_batch")
    return rows if rows > 1 else 0


def rows_of(spec: ResolvedSpec, inputs: Mapping[str, Array]) -> int:
    """The rows in a call that has been checked. 0 if it must run alone, as with flat tensors."""
    declared, rows = spec.problem.free_inputs, set()
    for name, x in inputs.items():
        if name not in declared or x.ndim != len(declared[name].wire_shape):
            return 0
        rows.add(len(x))
    return rows.pop() if len(rows) == 1 else 0


def likeness(spec: ResolvedSpec, inputs: Mapping[str, Array]) -> Hashable:
    """Equal for calls that can run as one."""
    types = frozenset([(name, x.dtype, x.shape[1:]) for name, x in inputs.items()])
    return spec.model, spec.problem.id, types


def joined(calls: Sequence[Mapping[str, Array]]) -> Tensors:
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def parted(outputs: Mapping[str, Array], shapes: Sequence[Sequence[Dims]]) -> list[Tensors]:
    """Each call's rows of `outputs`. `shapes` has the output shapes of each call run alone."""
    parts: list[Tensors] = [{} for _ in shapes]
    for (name, whole), own in zip(outputs.items(), zip(*shapes, strict=True), strict=True):
        starts = [0, *accumulate(shape[0] if shape else 0 for shape in own)]
        if any(whole.shape != (starts[-1], *shape[1:]) for shape in own):
            raise CannotBatch.because(
                f"its output {brief(name)} has shape {list(own[0])} for one call and "
                f"{list(whole.shape)} for {len(own)}, so its first dim is not the batch"
            )
        for part, (start, stop) in zip(parts, pairwise(starts), strict=True):
            part[name] = whole[start:stop]
    return parts


def check(spec: ResolvedSpec, inputs: Sequence[Json], max_batch: int, run: Run) -> None:
    """Runs rows of sample data alone and together. `inputs` are as the description has them."""
    _check_form(spec, inputs)
    try:
        sampler = Sampler(_one_row(inputs), run)
        calls = [sampler.inputs(seed) for seed in range(min(max_batch, _CHECKED_ROWS))]
        alone = list(map(run, calls))
        if all(map(has_nan, alone)):
            raise CannotBatch.because("it gives NaN for sample data, which proves nothing")
        for count in sorted({2, len(calls)}):
            _compare(alone[:count], run(joined(calls[:count])))
        has_floats = any(map(_is_float, calls[1].values()))
        for scale in _EXTREME_SCALES if has_floats else ():
            with np.errstate(over="ignore"):
                extreme = {
                    name: (x * np.float32(scale)).astype(x.dtype) if _is_float(x) else x
                    for name, x in calls[1].items()
                }
            try:
                apart, together = [alone[0], run(extreme)], run(joined([calls[0], extreme]))
            except InvalidArgument:  # the calls of a batch that fails run alone
                continue
            _compare(apart, together)
    except CannotBatch:
        raise
    except (InvalidArgument, OverLimit) as refusal:
        raise CannotBatch.because(f"it refuses sample data ({refusal.message})") from None


def _check_form(spec: ResolvedSpec, inputs: Sequence[Json]) -> None:
    if spec.problem.state:
        raise CannotBatch.because("it keeps state")
    if not inputs:
        raise CannotBatch.because("it has no inputs")
    for entry in inputs:
        if entry["shape"][:1] != [-1]:
            name, dims = brief(entry["name"]), entry["dims"]
            raise CannotBatch.because(f"its input {name}, of dims {dims}, has no free first dim")
    # Samples could happen to share their extremes, and so hide this.
    if spec.network and spec.network.quantizes_dynamically:
        raise CannotBatch.because(
            "it quantizes dynamically, with one scale for all rows, so each row's result depends "
            "on the others"
        )


def _is_float(x: Array) -> bool:
    return x.dtype.kind not in "biu"


def _one_row(inputs: Sequence[Json]) -> dict[str, TensorType]:
    return usual_types([{**entry, "dims": [1, *entry["dims"][1:]]} for entry in inputs])


def _compare(alone: Sequence[Mapping[str, Array]], together: Mapping[str, Array]) -> None:
    shapes = [[x.shape for x in outputs.values()] for outputs in alone]
    for expected, part in zip(alone, parted(together, shapes), strict=True):
        for name, x in expected.items():
            if x.tobytes() != part[name].tobytes():
                raise CannotBatch.because(
                    f"on sample data, a row's {brief(name)} changes when other rows run with it"
                )
