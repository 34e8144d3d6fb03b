"""One request, as routes see it: its headers, its query and its body."""

from typing import Annotated
from urllib.parse import parse_qs

from fastapi import Depends, Request
from starlette.types import Receive, Scope

from primd.engine.verbosity import Verbosity
from primd.service.exchange import Exchange
from primd.service.http.body import Body
from primd.service.state import ServerState


class RequestContext(Exchange):
    def __init__(self, state: ServerState, scope: Scope, receive: Receive) -> None:
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        super().__init__(state, self.headers.get("x-request-id", ""), scope["closed"])
        text = scope["query_string"]
        self.query = parse_qs(text.decode("latin-1")) if text else {}
        self.body = Body(self.headers, receive, state.settings, self.reserve)

    @property
    def verbosity(self) -> Verbosity:
        return Verbosity.parse(",".join(self.query.get("verbose", ["profile"])))


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


Context = Annotated[RequestContext, Depends(_current)]
