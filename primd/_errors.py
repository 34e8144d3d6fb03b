from primd.schemas.errors import Refusal, error_document


class Error(Exception):
    """A refusal. `status` is HTTP's, or None if no server answered; `field` is where."""

    def __init__(
        self, message: str, status: int | None = None, code: str = "", field: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.field = status, code, field


def from_refusal(refusal: Refusal) -> Error:
    """The error that a server's reply would have raised."""
    document = error_document(refusal.code, refusal.message, refusal.field)
    return Error(document["error"], refusal.status, refusal.code, document["field"])


def closed() -> RuntimeError:
    return RuntimeError("this client has been closed; make a new one")
