"""The dims and dtypes of a graph's values while it is built, by the server's own rules."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primd._arrays import as_array
from primd._calls import to_json
from primd._errors import Error, from_refusal
from primd._results import StoredTensor
from primd.engine.importers.spec import declared
from primd.engine.importers.steps import StepReader
from primd.engine.ir.dims import named
from primd.engine.ir.signature import Signature
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.limits import DEFAULT_LIMITS
from primd.schemas.base import validated
from primd.schemas.descriptor import Descriptor, InputDescriptor
from primd.schemas.errors import Refusal
from primd.schemas.wire import DATATYPE_OF, DATATYPES

Json = Mapping[str, Any]


class UnknownShape(ValueError):
    """The graph may be right, but only a call can tell."""


class Shapes:
    """Follows a graph's own collections, and reads each step once, when a shape is next wanted."""

    def __init__(
        self, inputs: Mapping[str, Json], constants: Mapping[str, Any], steps: Sequence[Json]
    ) -> None:
        self._inputs, self._constants, self._steps = inputs, constants, steps
        self._sizes: dict[str, int] = {}
        self._reader = StepReader({}, self._sizes, DEFAULT_LIMITS)
        self._faults: dict[str, Error | UnknownShape] = {}  # why a value has no descriptor
        self._inputs_read = self._steps_read = 0

    def of(self, name: str, md: Json | None) -> Memory:
        """The value `name`, as `md` reads it."""
        self._catch_up()
        if fault := self._fault(name):
            raise fault.with_traceback(None)
        memory = self._reader.values[name]
        if md is None:
            return memory
        try:
            descriptor = validated(Descriptor, _plain(md), self._sizes)
            return Signature({"read": memory}, DEFAULT_LIMITS).operand("read", descriptor)
        except Refusal as refusal:
            raise from_refusal(refusal) from None

    def if_known(self, name: str, md: Json | None) -> Memory | None:
        try:
            return self.of(name, md)
        except (Error, UnknownShape):
            return None

    def check_last_step(self) -> None:
        """If this raises, the step counts as never added, and the graph must drop it."""
        self._catch_up()
        result = self._steps[-1]["args"]["dst"]
        if isinstance(fault := self._faults.get(result), Error):
            self._steps_read -= 1
            del self._faults[result]
            raise fault.with_traceback(None)

    def _catch_up(self) -> None:
        if self._inputs_read < len(self._inputs):
            self._inputs_read = len(self._inputs)
            dims = (n for md in self._inputs.values() for n in md.get("dims", ()))
            self._sizes |= {str(n): named(str(n)) for n in dims if isinstance(n, str)}
        for step in self._steps[self._steps_read :]:
            names, own = step["args"].values(), f"%s{self._steps_read}."
            fault = next(filter(None, map(self._fault, names)), None)
            try:
                if fault is None:
                    self._reader.add(self._steps_read, _plain(step))
            except Refusal as refusal:
                fault = from_refusal(refusal)
            if fault:
                self._faults |= {name: fault for name in names if name.startswith(own)}
            self._steps_read += 1

    def _fault(self, name: str) -> Error | UnknownShape | None:
        """Gives an input or a constant its descriptor, the first time that it is met."""
        is_given = name in self._inputs or name in self._constants
        if is_given and name not in self._reader.values:
            try:
                self._reader.values[name] = self._given(name)
            except Refusal as refusal:
                return from_refusal(refusal.within(f"inputs.{name}", f"input {name}"))
            except (Error, UnknownShape) as fault:
                return fault
        return self._faults.get(name)

    def _given(self, name: str) -> Memory:
        if name not in self._inputs:
            return _of_constant(self._constants[name])
        md = validated(InputDescriptor, _plain(self._inputs[name]))
        if md.dims is None:
            example = f'g.input({name!r}, ["batch", 384])'
            raise UnknownShape(f"input {name!r} has no dims; give them, as in {example}")
        return declared(name, md, None, self._sizes, DEFAULT_LIMITS)


def _of_constant(tensor: Any) -> Memory:
    if isinstance(tensor, str | Mapping):
        raise UnknownShape("a constant's id does not tell its shape; pass its StoredTensor")
    if isinstance(tensor, StoredTensor):
        return Memory.dense(tensor.shape or (1,), DType.of(DATATYPES[tensor.datatype]))
    if not (isinstance(tensor, np.ndarray) and tensor.dtype in DATATYPE_OF):  # spares a copy
        tensor = as_array("a constant", tensor)
    return Memory.dense(tensor.shape or (1,), DType.of(tensor.dtype))


def _plain(document: Json) -> Any:
    """As the server will see it."""
    return json.loads(to_json(document))
