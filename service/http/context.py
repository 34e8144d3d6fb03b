"""One request, as routes see it: its body, its share of the server, and where its time went."""

from typing import Annotated
from urllib.parse import parse_qs

from fastapi import Depends, Request
from starlette.types import Receive, Scope

from primd.engine.resolved import ModelVersion
from primd.engine.verbosity import Verbosity
from primd.service.http.body import Body
from primd.service.scheduler.caller import Caller
from primd.service.state import ServerState


class RequestContext(Caller):
    def __init__(self, state: ServerState, scope: Scope, receive: Receive) -> None:
        super().__init__(scope["closed"], state.settings.max_call_seconds)
        self.state = state
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        text = scope["query_string"]
        self.query = parse_qs(text.decode("latin-1")) if text else {}
        self.body = Body(self.headers, receive, state.settings, self.reserve)
        self.kind = ""  # of the primitive, once that is known
        self.model: ModelVersion | None = None  # that it calls
        self.kernel_seconds: float | None = None
        self.reserved = 0

    @property
    def verbosity(self) -> Verbosity:
        return Verbosity.parse(",".join(self.query.get("verbose", ["profile"])))

    def reserve(self, nbytes: int) -> None:
        """Claims memory from the server's budget, until the reply has been sent."""
        self.state.admission.reserve(nbytes, self.reserved)
        self.reserved += nbytes


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


Context = Annotated[RequestContext, Depends(_current)]
