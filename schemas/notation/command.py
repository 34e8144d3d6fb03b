"""From benchdnn's arguments to the cases that it would run."""

import difflib
import itertools
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, Unsupported, brief
from primd.schemas.notation.drivers import DRIVERS, HARNESS, OTHER_DRIVERS
from primd.schemas.notation.tokens import SHAPE_START

_SHORT_VERBOSE = re.compile(r"-v[0-9]")


class Case(NamedTuple):
    """One problem. An option with an empty value is at its default."""

    driver: str
    options: dict[str, str]
    shape: str

    def __str__(self) -> str:
        options = (f"--{name}={value}" for name, value in self.options.items())
        return shlex.join([f"--{self.driver}", *options, self.shape])


def first_driver(arguments: Iterable[str]) -> str | None:
    """The first driver that is named. The options before it are its own too."""
    names = (word[2:] for word in arguments if word.startswith("--"))
    return next((name for name in names if name in DRIVERS), None)


class Command:
    """An option holds for the shapes after it, until it is set again or a reset or driver comes.

    The settings outlast a call of `cases`, as they outlast a batch file in benchdnn.
    """

    def __init__(self, driver: str) -> None:
        self.driver = driver
        self.harness: dict[str, str] = {}  # the options that describe no problem, such as mode
        self.unused: dict[str, None] = {}  # in order, the options that no shape has followed yet
        self._choices: dict[str, list[str]] = {}
        self._has_shape = False

    def cases(self, arguments: Iterable[str]) -> Iterator[Case]:
        for word in arguments:
            if word.startswith("--"):
                self._read_option(word)
            elif _SHORT_VERBOSE.match(word):
                self.harness["verbose"] = word[2:]
            elif SHAPE_START.match(word):
                self._has_shape, self.unused = True, {}
                for values in itertools.product(*self._choices.values()):
                    yield Case(self.driver, dict(zip(self._choices, values, strict=True)), word)
            else:
                raise InvalidArgument(
                    f"{brief(word)} is neither an option nor a shape; "
                    "write them like --dt=bf16 and 16x32:32x64 or mb2ic16ih7"
                )

    def _read_option(self, word: str) -> None:
        name, equals, value = word[2:].partition("=")
        if name == "batch":
            raise Unsupported("only `primd benchdnn` takes --batch, and only as --batch=FILE")
        if name in OTHER_DRIVERS:
            raise Unsupported(
                f"--{name} is not supported; give one problem of: {', '.join(DRIVERS)}"
            )
        if name in DRIVERS:
            self._switch_to(name)
        elif name == "reset":
            self._choices = {}
            self.harness.pop("match", None)  # the one harness option that --reset clears
        elif (dashed := name.replace("_", "-")) in HARNESS:
            self.harness[dashed] = value
            self.unused[dashed] = None
        else:
            self._set(self._option_named(name, bool(equals)), value)

    def _switch_to(self, driver: str) -> None:
        if self._has_shape:
            self.driver, self._choices, self._has_shape = driver, {}, False
        elif driver != self.driver:
            raise InvalidArgument(
                f"found --{self.driver} and --{driver} with no shape between; give one driver"
            )

    def _option_named(self, name: str, has_value: bool) -> str:
        known = DRIVERS[self.driver].options
        option = next((x for x in known if x.replace("_", "-") == name.replace("_", "-")), None)
        if option is None:
            is_driver = not has_value and difflib.get_close_matches(name, DRIVERS, cutoff=0.8)
            hint = suggestion(name, DRIVERS if is_driver else known)
            hint = hint if has_value or is_driver else f"see the command's --help, or {hint}"
            raise InvalidArgument(
                f"there is no option {brief('--' + name)} for --{self.driver}; {hint}"
            )
        if not has_value:
            raise InvalidArgument(f"--{name} has no value; write --{name}=VALUE, with no space")
        return option

    def _set(self, option: str, value: str) -> None:
        if option in ("dt", "cfg"):  # two spellings of one setting
            self._choices.pop("cfg" if option == "dt" else "dt", None)
        self._choices[option] = value.split(",")
        self.unused[option] = None
