"""What all requests share: the session, and the lanes, admission and metrics around it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from primd.engine.engine import Creation
from primd.engine.ir.sizes import Inputs
from primd.engine.layout.dtypes import Array
from primd.engine.resolved import ResolvedSpec
from primd.engine.resolver import NO_INPUTS, spec_text
from primd.engine.sequences import ENDED, Key
from primd.engine.stores import Stores
from primd.schemas.errors import NotFound, TimedOut
from primd.schemas.sequences import SequenceCall
from primd.schemas.wire import Json
from primd.service.keys import Keys
from primd.service.logs import Logs
from primd.service.metrics import Metrics
from primd.service.scheduler.admission import Admission
from primd.service.scheduler.caller import Caller
from primd.service.scheduler.lane import Lane
from primd.service.scheduler.lanes import Lanes
from primd.service.settings import Settings
from primd.service.stores.memory import open_memory
from primd.service.stores.served_files import WithServedFiles

T = TypeVar("T")


class ServerState:
    """Each method is a step of the session: at once if it is cached, and otherwise in its lane."""

    def __init__(self, settings: Settings, stores: Stores, *, is_embedded: bool = False) -> None:
        self.settings, self.keys = settings, Keys(settings)
        self.served = WithServedFiles(open_memory(settings.max_store_bytes).models, stores.models)
        self.session = settings.session(stores._replace(models=self.served))
        self.lanes = Lanes(self.session.engine.machine.threads)
        self.admission = Admission(settings.max_queue, settings.max_bytes_in_flight, self.lanes)
        # An embedded server's one client raises each refusal itself.
        self.logs = Logs(access=settings.access_log, refusals=not is_embedded)
        self.metrics = Metrics(self.session, self.admission, self.lanes, self.logs)
        self.callers: set[Caller] = set()  # of the requests that are open
        self._turns: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    def close(self) -> None:
        self.lanes.close()
        self.logs.close()

    async def resolve(
        self, caller: Caller, document: object, inputs: Inputs = NO_INPUTS
    ) -> ResolvedSpec:
        resolver, text = self.session.resolver, spec_text(document)
        return resolver.find(text, inputs) or await caller.compute(
            self.lanes.specs, lambda: resolver.resolve(document, text, inputs)
        )

    async def stored(self, caller: Caller, id: str) -> ResolvedSpec:
        resolver = self.session.resolver
        return resolver.find_stored(id) or await caller.compute(
            self.lanes.specs, lambda: resolver.load_stored(id)
        )

    async def model(self, caller: Caller, name: str, version: str | None) -> ResolvedSpec:
        versions = self.session.resolver.versions
        return versions.find(name, version) or await caller.compute(
            self.lanes.specs, lambda: versions.load(name, version)
        )

    async def in_sequence(
        self, caller: Caller, latest: ResolvedSpec, sequence: SequenceCall
    ) -> ResolvedSpec:
        """For a call that names no version: a sequence stays on the one that it began on."""
        assert latest.model
        name, version = latest.model
        begun_on = self.session.sequences.version_of(Key(name, sequence.id), sequence)
        return latest if begun_on in (None, version) else await self.model(caller, name, begun_on)

    async def describe_model(self, name: str, version: str | None) -> Json:
        return await self.lanes.files.run(lambda: self.session.repository.describe(name, version))

    async def delete_model(self, caller: Caller, name: str, version: str | None) -> None:
        await caller.compute(self.lanes.models, lambda: self.session.delete_model(name, version))
        await self.release_deleted()

    async def release_deleted(self) -> None:
        """Frees what is held for models and tensors that any server has deleted."""
        await self.lanes.files.run(self.session.release_deleted)
        if counted := self.metrics.counted_models():
            exists = self.session.repository.exists
            gone = await self.lanes.files.run(lambda: [x for x in counted if not exists(x)])
            self.metrics.forget_models(gone)

    async def prepare(
        self, caller: Caller, spec: ResolvedSpec, inputs: Inputs | None = None
    ) -> Creation:
        return self.session.find_primitive(spec, inputs) or await caller.compute(
            self.lanes.compile, lambda: self.session.prepare(spec, inputs)
        )

    async def in_turn(self, caller: Caller, key: Key, lane: Lane, work: Callable[[], T]) -> T:
        """A sequence's calls wait here in the order of their coming, so they hold up no lane."""
        async with self._turns.setdefault(key, asyncio.Lock()):
            caller.check_present()
            try:
                return await caller.compute(lane, work)
            except TimedOut as refusal:  # which leaves it open whether the call was applied
                with suppress(NotFound):
                    await self._end(key, "a call timed out")
                raise TimedOut(f"{refusal.message}; {ENDED}") from None

    async def end_sequence(self, key: Key) -> None:
        async with self._turns.setdefault(key, asyncio.Lock()):
            await self._end(key, "it was deleted")

    async def _end(self, key: Key, why: str) -> None:
        await self.lanes.files.run(lambda: self.session.sequences.end(key, why))

    async def stored_input(self, name: str, id: str) -> Array:
        constant = self.session.find_input(name, id) or await self.lanes.files.run(
            lambda: self.session.load_input(name, id)
        )
        return constant.array
