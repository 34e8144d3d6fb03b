"""Which verbose lines are wanted, in a reply or on the server's log."""

from functools import lru_cache
from typing import NamedTuple

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief


class Verbosity(NamedTuple):
    create: bool = False
    execute: bool = False
    dispatch: bool = False

    @staticmethod
    @lru_cache(64)
    def parse(text: str) -> "Verbosity":
        """A level, or several joined by commas, as oneDNN takes them."""
        names = [name.strip() for name in text.lower().split(",")]
        for name in names:
            if name not in _LEVELS:
                message = f"{brief(name)} is not a verbose level; {suggestion(name, _LEVELS)}"
                raise InvalidArgument(message, field="verbose")
        return Verbosity(*map(any, zip(*(_LEVELS[name] for name in names), strict=True)))

    def select(self, created: list[str], dispatch: list[str], executed: list[str]) -> list[str]:
        lines = [*dispatch] if self.dispatch else []
        if self.create:
            lines += created
        if self.execute:
            lines += executed
        return lines


_LEVELS = {
    "none": Verbosity(),
    "profile_exec": Verbosity(execute=True),
    "profile_create": Verbosity(create=True),
    "profile": Verbosity(create=True, execute=True),
    "dispatch": Verbosity(dispatch=True),
    "all": Verbosity(True, True, True),
}
_LEVELS |= {"0": _LEVELS["none"], "1": _LEVELS["profile_exec"], "2": _LEVELS["profile"]}
