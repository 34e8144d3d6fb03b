"""One request, as routes see it: its body, its share of the server, and where its time went."""

import time
from collections.abc import Callable
from typing import Annotated, TypeVar
from urllib.parse import parse_qs

from fastapi import Depends, Request
from starlette.types import Receive, Scope

from schemas.errors import InvalidArgument
from service.body import Body
from service.core import Core
from service.lanes import Lane
from service.verbosity import Verbosity

T = TypeVar("T")


class Exchange:
    def __init__(self, core: Core, scope: Scope, receive: Receive) -> None:
        self.core, self._receive = core, receive
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        text = scope["query_string"]
        self.query = parse_qs(text.decode("latin-1")) if text else {}
        self.body = Body(self.headers, receive, core.settings, self.reserve)
        self.kind = ""  # of the primitive, once that is known
        self.reserved = 0
        self.queued = self.computing = 0.0  # seconds

    @property
    def verbosity(self) -> Verbosity:
        try:
            return Verbosity.parse(",".join(self.query.get("verbose", ["profile"])))
        except ValueError as error:
            raise InvalidArgument(str(error), field="verbose") from None

    def reserve(self, nbytes: int) -> None:
        """Claims memory from the server's budget, until the reply has been sent."""
        self.core.admission.reserve(nbytes, self.reserved)
        self.reserved += nbytes

    async def compute(self, lane: Lane | None, work: Callable[[], T]) -> T:
        """Call it once the body has been read. Without a lane, `work` runs at once."""
        submitted = time.perf_counter()

        def timed() -> T:
            started = time.perf_counter()
            self.queued += started - submitted
            try:
                return work()
            finally:
                self.computing += time.perf_counter() - started

        return timed() if lane is None else await lane.run(timed, self._client_left)

    async def _client_left(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


async def _current(request: Request) -> Exchange:
    exchange: Exchange = request.scope["exchange"]
    return exchange


Current = Annotated[Exchange, Depends(_current)]
