"""What all requests share: the session, and the lanes, admission and metrics around it."""

from primd.engine.engine import Creation
from primd.engine.ir.sizes import Inputs
from primd.engine.layout.dtypes import Array
from primd.engine.resolver import NO_INPUTS, ResolvedSpec, spec_text
from primd.service.metrics import Metrics
from primd.service.scheduler.admission import Admission
from primd.service.scheduler.caller import Caller
from primd.service.scheduler.lanes import Lanes
from primd.service.settings import Settings


class ServerState:
    """Each method is a step of the session: at once if it is cached, and otherwise in its lane."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.session = settings.session()
        self.lanes = Lanes()
        self.admission = Admission(settings.max_queue, settings.max_bytes_in_flight)
        self.metrics = Metrics(self.session.engine, self.admission, self.lanes)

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

    async def prepare(
        self, caller: Caller, spec: ResolvedSpec, inputs: Inputs | None = None
    ) -> Creation:
        return self.session.find_primitive(spec, inputs) or await caller.compute(
            self.lanes.compile, lambda: self.session.prepare(spec, inputs)
        )

    async def stored_input(self, name: str, id: str) -> Array:
        constant = self.session.find_input(name, id) or await self.lanes.files.run(
            lambda: self.session.load_input(name, id)
        )
        return constant.array
