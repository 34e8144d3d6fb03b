"""One request, as routes see it."""

from functools import cached_property
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import Depends, Request
from starlette.types import Receive, Scope

from schemas.errors import InvalidArgument
from service.body import Body
from service.core import Core
from service.verbosity import Verbosity


class Exchange:
    def __init__(self, core: Core, scope: Scope, receive: Receive) -> None:
        self.core, self._scope, self._receive = core, scope, receive
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}

    @cached_property
    def body(self) -> Body:
        return Body(self.headers, self._receive, self.core.settings)

    @cached_property
    def query(self) -> dict[str, list[str]]:
        text = self._scope["query_string"]
        return parse_qs(text.decode("latin-1")) if text else {}

    @property
    def verbosity(self) -> Verbosity:
        try:
            return Verbosity.parse(",".join(self.query.get("verbose", ["profile"])))
        except ValueError as error:
            raise InvalidArgument(str(error), field="verbose") from None


async def _current(request: Request) -> Exchange:
    exchange: Exchange = request.scope["exchange"]
    return exchange


Current = Annotated[Exchange, Depends(_current)]
