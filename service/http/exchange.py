"""One request, as routes see it: its body, its share of the server, and where its time went."""

from typing import Annotated
from urllib.parse import parse_qs

from fastapi import Depends, Request
from starlette.types import Receive, Scope

from primd.schemas.errors import InvalidArgument
from primd.service.core import Core
from primd.service.http.body import Body
from primd.service.scheduler.caller import Caller
from primd.service.verbosity import Verbosity


class Exchange(Caller):
    def __init__(self, core: Core, scope: Scope, receive: Receive) -> None:
        super().__init__(scope["closed"], core.settings.max_call_seconds)
        self.core = core
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        text = scope["query_string"]
        self.query = parse_qs(text.decode("latin-1")) if text else {}
        self.body = Body(self.headers, receive, core.settings, self.reserve)
        self.kind = ""  # of the primitive, once that is known
        self.reserved = 0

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


async def _current(request: Request) -> Exchange:
    exchange: Exchange = request.scope["exchange"]
    return exchange


Current = Annotated[Exchange, Depends(_current)]
