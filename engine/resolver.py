"""From a spec as a caller wrote it, an id or a model's name, to a checked problem."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from primd.engine.cache import Cache
from primd.engine.cancellation import checkpoint
from primd.engine.catalog import describe
from primd.engine.engine import Creation, Engine
from primd.engine.ir.payloads import check_binding, converted, expected_inputs
from primd.engine.ir.problem import wire_name
from primd.engine.ir.sizes import Inputs
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import CONVERTIBLE, Array, DType
from primd.engine.layout.memory import Memory
from primd.engine.literals import read_literal
from primd.engine.resolved import LazyConstants, ResolvedSpec
from primd.engine.stores import Stores, tensor_id
from primd.engine.versions import Versions
from primd.schemas.base import validated
from primd.schemas.dtype_names import wide_dtype_named
from primd.schemas.errors import InvalidArgument, OverLimit, Refusal, brief
from primd.schemas.json_values import dumps
from primd.schemas.models import ModelReference
from primd.schemas.wire import MAX_SPEC_BYTES, TensorType

NO_INPUTS: Inputs = MappingProxyType({})

_REMEMBERED_BYTES, _REMEMBERED_SPECS = 32 << 20, 1024
_SECONDS_PER_SPEC_BYTE = 5e-6


def spec_text(document: object) -> bytes:
    """A spec's key in `Resolver.find`. Refuses a spec that is too large."""
    text = dumps(document)
    if len(text) > MAX_SPEC_BYTES:
        raise OverLimit(f"the spec is over {MAX_SPEC_BYTES:,} bytes; put tensors in inputs")
    # A NaN is dumped as null, and must not pass for the spec that has null there.
    return ascii(document).encode() if b"null" in text else text


class Resolver:
    def __init__(self, engine: Engine, stores: Stores) -> None:
        self._engine, self._tensors, self._specs = engine, stores.tensors, stores.specs
        self.versions = Versions(engine, stores.models)
        # By a spec's own spelling, so that a repeated request is not validated and hashed again.
        self._known: Cache[tuple[ResolvedSpec, int]] = Cache(
            min(engine.cache.capacity, _REMEMBERED_SPECS),
            _REMEMBERED_BYTES,
            lambda entry: {id(entry): entry[1]},
        )

    def find(self, text: bytes, inputs: Inputs) -> ResolvedSpec | None:
        """What `resolve` gave for the same text and inputs, if that is remembered."""
        known = self._known.get(_key(text, inputs))
        if known is None:
            return None
        spec, _ = known
        for id in spec.problem.spec.constants.values():
            if id not in spec.literals:
                self._tensors.require(id)
        return spec

    def resolve(self, document: object, text: bytes, inputs: Inputs) -> ResolvedSpec:
        """`inputs`, and bound tensors, fill in what the spec leaves out."""
        checkpoint(len(text) * _SECONDS_PER_SPEC_BYTE)
        spec = self.read(document, inputs)
        if not spec.model:  # whose name may come to mean another version
            self._known.put(_key(text, inputs), (spec, len(text) + sum(map(len, inputs))))
        return spec

    def read(
        self, document: object, inputs: Inputs, constants: Mapping[str, Array] = {}
    ) -> ResolvedSpec:
        """As `resolve`, but nothing is remembered. `constants` are bound besides the spec's own."""
        if isinstance(document, dict) and constants:
            document = _with_constants(document, constants)
        if isinstance(document, dict) and "model" in document:
            return self._referred_to(validated(ModelReference, document), inputs)
        types = {name: TensorType(DType.of(x.dtype).numpy, x.shape) for name, x in inputs.items()}
        literals: dict[str, Constant] = {}
        if isinstance(document, dict) and isinstance(document.get("constants"), dict):
            document = {**document, "constants": self._ids(document, types, literals)}
        known = {
            name: Memory.dense(x.shape or (1,), DType.exactly(x.dtype)) for name, x in types.items()
        }
        problem = describe(document, known, self._engine.limits)
        for name, md in problem.bound_inputs.items():
            check_binding(wire_name(name), md, *types[wire_name(name)])
        self._engine.check(problem)
        bound = set(problem.spec.constants.values())
        return ResolvedSpec(problem, {id: x for id, x in literals.items() if id in bound})

    def find_stored(self, id: str) -> ResolvedSpec | None:
        """A stored primitive's spec, if the primitive is in the cache."""
        self._specs.size(id)  # another server may have deleted it
        entry = self._engine.cache.peek(id)
        return ResolvedSpec(entry.problem, by_id=True) if entry else None

    def load_stored(self, id: str) -> ResolvedSpec:
        checkpoint(self._specs.size(id) * _SECONDS_PER_SPEC_BYTE)
        return ResolvedSpec(describe(self._specs.get(id), {}, self._engine.limits), by_id=True)

    def constants(self, spec: ResolvedSpec) -> Mapping[str, Constant]:
        """The tensor for each argument that the spec binds."""
        bound, literals = spec.problem.spec.constants, spec.literals

        def load(name: str) -> Constant:
            return literals.get(bound[name]) or self._tensors.load(bound[name])

        return LazyConstants(bound, load)

    def create(self, spec: ResolvedSpec, inputs: Inputs | None) -> Creation:
        if spec.network:
            return self._engine.create_model(spec.network, inputs)
        if inputs is not None:
            expected_inputs(spec.problem, inputs)  # before anything is compiled
        return self._engine.create(spec.problem, self.constants(spec), inputs)

    def clear(self) -> None:
        self._known.clear()
        self.versions.clear()

    def _referred_to(self, reference: ModelReference, inputs: Inputs) -> ResolvedSpec:
        spec = self.versions.load(reference.model, reference.version)
        if inputs and not reference.dims:  # a call like any other
            return spec
        return self.versions.with_dims(spec, reference.dims, inputs)

    def _ids(
        self, document: dict[str, Any], types: dict[str, TensorType], literals: dict[str, Constant]
    ) -> dict[str, Any]:
        """The spec's constants, with an id for each literal. Adds to `types` and `literals`."""
        ids = dict(document["constants"])
        self._engine.limits.check("max_steps", len(ids), "entries in 'constants'", "constants")
        for name, entry in document["constants"].items():
            field = f"constants.{name}"
            if isinstance(entry, dict | np.ndarray):
                array = read_literal(field, entry) if isinstance(entry, dict) else entry
                wide = array.dtype in CONVERTIBLE and wide_dtype_named(document, name)
                array = converted(field, array, DType(wide) if wide else DType.of(array.dtype))
                id = ids[name] = tensor_id(array)
                literals.setdefault(id, Constant(array, id))
                types[name] = TensorType(array.dtype, array.shape)
            elif isinstance(entry, str):
                try:
                    types[name] = self._tensors.type_of(entry)
                except Refusal as refusal:
                    raise refusal.within(field) from None
        return ids


def _with_constants(document: dict[str, Any], more: Mapping[str, Array]) -> dict[str, Any]:
    own = document.get("constants", {})
    if not isinstance(own, dict):  # which is refused later
        return document
    for name in own.keys() & more.keys():
        message = f"{brief(name)} is sent, and is also among the constants; give it once"
        raise InvalidArgument(message, field=name)
    return {**document, "constants": {**own, **more}}


def _key(text: bytes, inputs: Inputs) -> Hashable:
    key: list[object] = [text]
    for name, x in inputs.items():
        key += (name, x.dtype, x.shape)
    return tuple(key)
