"""One request, as routes see it: its headers, its query and its body."""

from collections.abc import Mapping, Sequence, Sized
from functools import lru_cache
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
        self._connections: Sized = scope["connections"]
        self.query = _query(scope["query_string"])
        self.body = Body(self.headers, receive, state.settings, self.reserve)

    @property
    def is_alone(self) -> bool:
        # Another connection may have a request waiting that the event loop has not yet seen.
        return len(self._connections) == len(self.state.callers) == 1

    @property
    def verbosity(self) -> Verbosity:
        return Verbosity.parse(",".join(self.query.get("verbose", ["profile"])))


@lru_cache(64)
def _query(text: bytes) -> Mapping[str, Sequence[str]]:
    return parse_qs(text.decode("latin-1"))


async def _current(request: Request) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


Context = Annotated[RequestContext, Depends(_current)]
