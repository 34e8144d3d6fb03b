"""What a load test calls, and how it knows a right result."""

from collections.abc import Mapping
from typing import Any, Protocol

import primd
from primd import _calls
from primd._calls import Call
from primd.engine.layout.dtypes import Array
from primd.engine.sample_calls import Sampler, Tensors, usual_types
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief

_MAX_SAMPLES, _MAX_SAMPLE_BYTES = 16, 64 << 20


class Target(Protocol):
    calls: list[Call]
    payloads: list[list[bytes]]  # for each call, the outputs' bytes that are known to be right
    checked_by: str

    def judge(self, outputs: Mapping[str, Array]) -> bool:
        """Whether outputs are right, though their bytes are not in `payloads`. It may block."""


class ModelTarget:
    """Its calls differ, so that a batch which mixed up its rows would be seen."""

    checked_by = "the bits that each call got alone"

    def __init__(
        self, client: primd.Client, name: str, sizes: Mapping[str, int], inputs: Tensors
    ) -> None:
        # Pinned, or a version that is loaded during the test would give wrong results.
        model = client.model(name, client.model(name).version)
        if "state" in model.description:
            raise InvalidArgument("this model keeps state, and a load test has no sequences")
        samples = [inputs] if inputs else _samples(model, sizes)
        self.calls = [_calls.execute_model(name, str(model.version), x) for x in samples]
        self.payloads = [[_payload(model(x))] for x in samples]

    def judge(self, outputs: Mapping[str, Array]) -> bool:
        return False


class PrimitiveTarget:
    """Judges the first result by the reference, and each later one by having the same bits."""

    checked_by = "the float64 reference"

    def __init__(self, client: primd.Client, spec: dict[str, Any]) -> None:
        from primd.engine.catalog import describe  # late, because these load Numba
        from primd.engine.workbench.samples import sample_inputs

        self._client, primitive = client, client.create(spec)
        self._spec = primitive.description["spec"]
        self._inputs = sample_inputs(describe(self._spec))
        self.calls = [_calls.execute_stored(primitive.id, self._inputs)]
        self.payloads: list[list[bytes]] = [[]]  # other CPUs may round differently
        if not self.judge(primitive(self._inputs)):
            raise primd.Error("the first result is wrong, by the float64 reference")

    def judge(self, outputs: Mapping[str, Array]) -> bool:
        (known,) = self.payloads
        try:
            report = self._client.verify(self._spec, self._inputs, actual=outputs)
            is_right = report["ok"]
            if not (is_right or any(x["mismatches"] for x in report["outputs"].values())):
                is_right = not known
                self.checked_by = "the first reply, where the reference cannot judge"
        except primd.Error as error:
            if error.status != 413:
                raise
            is_right, self.checked_by = not known, "the first reply; too large for the reference"
        if is_right:
            known.append(_payload(outputs))
        return bool(is_right)


def _samples(model: primd.Model, sizes: Mapping[str, int]) -> list[Tensors]:
    inputs = model.description["inputs"]
    free = {n: None for entry in inputs for n in entry["dims"] if isinstance(n, str)}
    for name in sizes:
        if name not in free:
            hint = suggestion(name, free) if free else "leave it out"
            raise InvalidArgument(f"the model has no free dim {brief(name)}; {hint}")

    def run(tensors: Tensors) -> primd.Result:
        try:
            return model(tensors)
        except primd.Error as error:
            if error.status != 422:
                raise
            advice = "set sizes with --dim, or give inputs as NAME=FILE.npy"
            raise InvalidArgument(f"the model refuses sample data ({error}); {advice}") from None

    types = usual_types(inputs, sizes)
    sampler, size = Sampler(types, run), sum(x.nbytes for x in types.values())
    count = min(_MAX_SAMPLES, 1 + _MAX_SAMPLE_BYTES // max(size, 1))
    return list(map(sampler.inputs, range(count)))


def _payload(outputs: Mapping[str, Array]) -> bytes:
    return b"".join([x.tobytes() for x in outputs.values()])
