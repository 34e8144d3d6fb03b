"""From a spec as a caller wrote it, or from an id, to a checked problem."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from primd.engine.cache import Cache
from primd.engine.cancellation import checkpoint
from primd.engine.catalog import describe
from primd.engine.engine import Engine
from primd.engine.ir.payloads import check_payload
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.ir.sizes import Inputs
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.literals import read_literal
from primd.engine.stores import Specs, Tensors, tensor_id
from primd.schemas.errors import OverLimit, Refusal
from primd.schemas.json_values import dumps
from primd.schemas.wire import MAX_SPEC_BYTES, TensorType

NO_INPUTS: Inputs = MappingProxyType({})

_REMEMBERED_BYTES, _REMEMBERED_SPECS = 32 << 20, 1024
_SECONDS_PER_SPEC_BYTE = 5e-6


@dataclass(slots=True)
class ResolvedSpec:
    problem: Problem[Any]
    literals: Mapping[str, Constant] = field(default_factory=dict)  # by id; the store may lack them
    by_id: bool = False  # whether the caller named a stored primitive


def spec_text(document: object) -> bytes:
    """A spec's key in `Resolver.find`. Refuses a spec that is too large."""
    text = dumps(document)
    if len(text) > MAX_SPEC_BYTES:
        raise OverLimit(f"the spec is over {MAX_SPEC_BYTES:,} bytes; put tensors in inputs")
    # A NaN is dumped as null, and must not pass for the spec that has null there.
    return ascii(document).encode() if b"null" in text else text


class Resolver:
    def __init__(self, engine: Engine, tensors: Tensors, specs: Specs) -> None:
        self._engine, self._tensors, self._specs = engine, tensors, specs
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
        types = {name: TensorType(x.dtype, x.shape) for name, x in inputs.items()}
        literals: dict[str, Constant] = {}
        if isinstance(document, dict) and isinstance(document.get("constants"), dict):
            document = {**document, "constants": self._ids(document["constants"], types, literals)}
        known = {
            name: Memory.dense(x.shape or (1,), DType.of(x.dtype)) for name, x in types.items()
        }
        problem = describe(document, known, self._engine.limits)
        for name, md in problem.inputs.items():
            if name not in problem.free_inputs:
                check_payload(f"constants.{wire_name(name)}", md, *types[wire_name(name)])
        self._engine.check(problem)
        bound = set(problem.spec.constants.values())
        spec = ResolvedSpec(problem, {id: x for id, x in literals.items() if id in bound})
        self._known.put(_key(text, inputs), (spec, len(text) + sum(map(len, inputs))))
        return spec

    def find_stored(self, id: str) -> ResolvedSpec | None:
        """A stored primitive's spec, if the primitive is in the cache."""
        self._specs.size(id)  # another server may have deleted it
        entry = self._engine.cache.peek(id)
        return ResolvedSpec(entry.problem, {}, True) if entry else None

    def load_stored(self, id: str) -> ResolvedSpec:
        checkpoint(self._specs.size(id) * _SECONDS_PER_SPEC_BYTE)
        return ResolvedSpec(describe(self._specs.get(id), {}, self._engine.limits), {}, True)

    def constants(self, spec: ResolvedSpec) -> dict[str, Constant]:
        """The tensor for each argument that the spec binds."""
        bound = spec.problem.spec.constants.items()
        return {name: spec.literals.get(id) or self._tensors.load(id) for name, id in bound}

    def clear(self) -> None:
        self._known.discard_if(lambda _: True)

    def _ids(
        self, constants: dict[str, Any], types: dict[str, TensorType], literals: dict[str, Constant]
    ) -> dict[str, Any]:
        """`constants` with an id for each literal. Adds to `types` and `literals`."""
        self._engine.limits.check(
            "max_steps", len(constants), "entries in 'constants'", "constants"
        )
        ids = dict(constants)
        for name, entry in constants.items():
            if isinstance(entry, dict):
                array = read_literal(f"constants.{name}", entry)
                id = ids[name] = tensor_id(array)
                literals.setdefault(id, Constant(array, id))
                types[name] = TensorType(array.dtype, array.shape)
            elif isinstance(entry, str):
                try:
                    types[name] = self._tensors.type_of(entry)
                except Refusal as refusal:
                    raise refusal.within(f"constants.{name}") from None
        return ids


def _key(text: bytes, inputs: Inputs) -> Hashable:
    key: list[object] = [text]
    for name, x in inputs.items():
        key += (name, x.dtype, x.shape)
    return tuple(key)
