"""The engine and the stores, as the routes use them: from a spec or an id to a ready primitive."""

import sys
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from primd.engine.cache import Cache
from primd.engine.cancellation import checkpoint
from primd.engine.catalog import describe
from primd.engine.engine import Creation
from primd.engine.ir.payloads import check_payload
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.primitive import Primitive
from primd.schemas.errors import OverLimit, Refusal
from primd.schemas.wire import TensorType
from primd.service.formats import json_text
from primd.service.metrics import Metrics
from primd.service.scheduler.admission import Admission
from primd.service.scheduler.caller import Caller
from primd.service.scheduler.lanes import Lanes
from primd.service.settings import Settings
from primd.service.stores.folder import DataFolder
from primd.service.stores.specs import SpecStore
from primd.service.stores.tensors import TensorStore
from primd.service.verbosity import Verbosity

_MAX_SPEC_BYTES, _REMEMBERED_BYTES = 2 << 20, 1 << 17
_RECENT_INPUTS = 32  # stored tensors that stay mapped after a call
_SECONDS_PER_SPEC_BYTE = 5e-6


class Core:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        folder = DataFolder(settings.data_dir, settings.max_store_bytes)
        self.tensors = TensorStore(folder)
        self.specs = SpecStore(folder, self.tensors)
        self.engine = settings.engine()
        self.lanes = Lanes()
        self.admission = Admission(settings.max_queue, settings.max_bytes_in_flight)
        self.metrics = Metrics(self.engine, self.admission, self.lanes)
        self.logged = Verbosity.parse(settings.verbose)
        # By a spec's own spelling, so that a repeated request is not validated and hashed again.
        self._problems: Cache[Problem[Any]] = Cache(min(settings.cache_capacity, 1024))
        self._recent_inputs: deque[Constant] = deque(maxlen=_RECENT_INPUTS)

    async def problem(
        self, caller: Caller, document: object, sent: Mapping[str, TensorType] = {}
    ) -> Problem[Any]:
        """`sent` tensors, and bound ones, fill in what the spec leaves out."""
        text = json_text.dumps(document)
        if len(text) > _MAX_SPEC_BYTES:
            raise OverLimit(f"the spec is over {_MAX_SPEC_BYTES:,} bytes; put tensors in inputs")
        # A NaN is dumped as null, and must not pass for the spec that has null there.
        key = (repr(document) if b"null" in text else text, *sent.items())
        problem = self._problems.get(key)
        if problem is None:
            problem = await caller.compute(
                self.lanes.specs, lambda: self._describe(document, sent, len(text))
            )
            if len(text) + sum(map(len, sent)) <= _REMEMBERED_BYTES:
                self._problems.put(key, problem)
        else:
            for tensor in problem.spec.constants.values():
                self.tensors.shelf.stat(tensor)
        return problem

    async def create(self, caller: Caller, problem: Problem[Any]) -> Creation:
        return self._cached(problem.id) or await caller.compute(
            self.lanes.compile, lambda: self.engine.create(problem, self.constants(problem))
        )

    async def stored(self, caller: Caller, id: str) -> Creation:
        size = self.specs.shelf.stat(id).st_size  # another server may have deleted it

        def read() -> Problem[Any]:
            checkpoint(size * _SECONDS_PER_SPEC_BYTE)
            return describe(self.specs.get(id), {}, self.engine.limits)

        return self._cached(id) or await self.create(
            caller, await caller.compute(self.lanes.specs, read)
        )

    async def stored_input(self, name: str, id: str) -> Constant:
        try:
            constant = self.tensors.opened(id)
            if constant is None:
                constant = await self.lanes.files.run(lambda: self.tensors.load(id))
                self._recent_inputs.append(constant)
        except Refusal as refusal:
            raise refusal.within(name) from None
        return constant

    def constants(self, problem: Problem[Any]) -> dict[str, Constant]:
        return {name: self.tensors.load(id) for name, id in problem.spec.constants.items()}

    async def release_deleted(self) -> None:
        """Unmaps tensors that any server has deleted. Until then their disk space is not free."""
        deleted = await self.lanes.files.run(self.tensors.deleted_while_mapped)
        if deleted:
            kept = [constant for constant in self._recent_inputs if constant not in deleted]
            self._recent_inputs = deque(kept, _RECENT_INPUTS)
            self.engine.cache.discard_if(lambda x: not deleted.isdisjoint(x.borrowed))

    def report(
        self, wanted: Verbosity, creation: Creation, executed: Sequence[str] = ()
    ) -> list[str]:
        """The lines for a reply. The server's own log gets those that it wants."""
        parts = (creation.lines, creation.primitive.plan.dispatch, list(executed))
        if any(self.logged):
            lines = self.logged.select(parts[0], [] if creation.hit else parts[1], parts[2])
            sys.stdout.write("".join(f"{line}\n" for line in lines))
            sys.stdout.flush()
        return wanted.select(*parts)

    def _cached(self, id: str) -> Creation | None:
        primitive = self.engine.cache.peek(id)
        if primitive is not None and not self._files_unchanged(primitive):
            self.engine.cache.discard_if(
                lambda other: not set(other.borrowed).isdisjoint(primitive.borrowed)
            )
        return self.engine.cached(id)

    def _files_unchanged(self, primitive: Primitive) -> bool:
        return all(self.tensors.opened(c.key) is c for c in primitive.borrowed)

    def _describe(
        self, document: object, sent: Mapping[str, TensorType], size: int
    ) -> Problem[Any]:
        checkpoint(size * _SECONDS_PER_SPEC_BYTE)
        heads = dict(sent)
        constants = document.get("constants") if isinstance(document, dict) else None
        for name, id in constants.items() if isinstance(constants, dict) else ():
            try:
                heads |= {name: self.tensors.head(id)} if isinstance(id, str) else {}
            except Refusal as refusal:
                raise refusal.within(f"constants.{name}") from None
        known = {
            name: Memory.dense(h.shape or (1,), DType.of(h.dtype)) for name, h in heads.items()
        }
        problem = describe(document, known, self.engine.limits)
        for name, md in problem.inputs.items():
            if name not in problem.free_inputs:
                check_payload(f"constants.{wire_name(name)}", md, *heads[wire_name(name)])
        self.engine.check(problem)
        return problem
