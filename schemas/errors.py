"""Refusals. Each names the place, what was found and what would work."""

_MAX_MESSAGE = 2000


class Refusal(Exception):
    """A request that will not be served; `code` is the slug that clients match on."""

    code = "refused"

    def __init__(self, message: str, *, field: str | None = None) -> None:
        self.message = printable(
            message[:_MAX_MESSAGE]
        )  # it may quote names, which can hold anything
        super().__init__(self.message)
        self.field = field

    def within(self, prefix: str, place: str | None = None) -> "Refusal":
        """The same refusal, for a document that holds the refused one under `prefix`."""
        field = f"{prefix}.{self.field}" if self.field else prefix
        return type(self)(f"{place}: {self.message}" if place else self.message, field=field)


class Unreadable(Refusal):
    code = "unreadable"


class Unauthorized(Refusal):
    code = "unauthorized"


class Forbidden(Refusal):
    code = "forbidden"


class NotFound(Refusal):
    code = "not_found"


class Stalled(Refusal):
    code = "stalled"


class InUse(Refusal):
    code = "in_use"


class OverLimit(Refusal):
    code = "over_limit"


class InvalidArgument(Refusal):
    code = "invalid_argument"


class Unsupported(InvalidArgument):
    code = "unsupported"


class Damaged(InvalidArgument):
    code = "damaged"


class Busy(Refusal):
    code = "busy"


class TimedOut(Refusal):
    code = "timed_out"


class StoreFull(Refusal):
    code = "store_full"


def printable(text: str) -> str:
    """With escapes in place of whatever a terminal or a log would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def brief(found: object, limit: int = 60) -> str:
    """A value as an error may quote it: short, and printable whatever it held."""
    text = ascii(found)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
