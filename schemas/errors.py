"""Refusals. Each names the place, what was found and what would work."""

from typing import Any

_MAX_MESSAGE = 2000


class Refusal(Exception):
    """A request that will not be served; `status` is HTTP's, and clients match on `code`."""

    status, code = 400, "refused"

    def __init__(self, message: str, *, field: str | None = None) -> None:
        # It may quote names, which can hold anything.
        self.message = printable(message[:_MAX_MESSAGE])
        super().__init__(self.message)
        self.field = field

    def within(self, prefix: str, place: str | None = None) -> "Refusal":
        """The same refusal, for a document that holds the refused one under `prefix`."""
        field = f"{prefix}.{self.field}" if self.field else prefix
        return type(self)(f"{place}: {self.message}" if place else self.message, field=field)


class Unreadable(Refusal):
    status, code = 400, "unreadable"


class Unauthorized(Refusal):
    status, code = 401, "unauthorized"


class Forbidden(Refusal):
    status, code = 403, "forbidden"


class NotFound(Refusal):
    status, code = 404, "not_found"


class MethodNotAllowed(Refusal):
    status, code = 405, "method_not_allowed"


class Stalled(Refusal):
    status, code = 408, "stalled"


class InUse(Refusal):
    status, code = 409, "in_use"


class OverLimit(Refusal):
    status, code = 413, "over_limit"


class InvalidArgument(Refusal):
    status, code = 422, "invalid_argument"


class Unsupported(InvalidArgument):
    code = "unsupported"


class Damaged(InvalidArgument):
    code = "damaged"


class Internal(Refusal):
    status, code = 500, "internal"


class Busy(Refusal):
    status, code = 503, "busy"


class TimedOut(Refusal):
    status, code = 504, "timed_out"


class StoreFull(Refusal):
    status, code = 507, "store_full"


def timed_out(seconds: float) -> TimedOut:
    return TimedOut(
        f"the call was stopped after {seconds:g} seconds; "
        "split the work, or raise PRIMD_MAX_CALL_SECONDS"
    )


def out_of_memory() -> Busy:
    return Busy("the server is out of memory; retry, or ask for less")


def error_document(code: str, message: str, field: str | None) -> dict[str, Any]:
    return {"error": printable(message[:1000]), "code": code, "field": field and field[:200]}


def printable(text: str) -> str:
    """With escapes in place of whatever a terminal or a log would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def brief(found: object, limit: int = 60) -> str:
    """A value as an error may quote it: short, and printable whatever it held."""
    text = ascii(found)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
