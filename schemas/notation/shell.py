"""Finds benchdnn's arguments in pasted text: a terminal session, a script or a batch file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from primd.schemas.errors import brief
from primd.schemas.notation.drivers import DRIVERS, OTHER_DRIVERS
from primd.schemas.notation.lines import repair_paste
from primd.schemas.notation.tokens import SHAPE_START

_REPLACEMENTS = {
    **dict.fromkeys("\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}", '"'),
    **dict.fromkeys("\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}", "'"),
    **dict.fromkeys("\N{EN DASH}\N{EM DASH}", "--"),
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": "x",
    "`": " ",
    "__REPRO:": " __REPRO: ",
}
_QUOTED = r"""'[^']*+'|"[^"]*+"|['"]"""
_TOKEN = re.compile(
    r"(?P<blank>\s++|#.*)"
    r"|(?P<redirection>[12&]?>>?&?|<)"
    r"|(?P<separator>[|&;]++)"
    rf"""|--(?:[^\s'"]++|{_QUOTED})*+"""  # batch files leave | and ; in an option unquoted
    rf"""|(?:[^\s'"|&;<>]++|{_QUOTED})++"""
)
_OPTION_START = re.compile(r"--?[A-Za-z]")
_CERTAIN_SHAPE = re.compile(r"[0-9]++x|(?:g|mb|ic)[0-9]")  # which no option's value looks like
_LABELS = ("run:", "create:", "__REPRO:")  # benchdnn prints a problem after these
_PROMPTS = ("$", "%", ">", "!")
_DRIVER_FLAGS = {f"--{name}" for name in (*DRIVERS, *OTHER_DRIVERS)}


class Pasted(NamedTuple):
    commands: list[list[str]]  # the arguments of each run of benchdnn
    assumed: list[str]


class _Word(NamedTuple):
    text: str
    is_redirection: bool = False


def read(text: str) -> Pasted:
    """A line that has arguments but no program continues the command before it."""
    text = repair_paste(text)
    for found, meant in _REPLACEMENTS.items():
        text = text.replace(found, meant)
    pasted = _commands(text)
    if not pasted.commands:  # then a # was root's prompt, and no comment
        return _commands(text.replace("#", "$", 1))
    return pasted


def _commands(text: str) -> Pasted:
    commands: list[list[str]] = []
    ignored: list[str] = []
    for line in _lines(text):
        for words in _statements(line):
            texts = [word.text for word in words]
            start = _start_of_arguments(texts)
            if start is None:
                ignored.append(" ".join(texts))
                continue
            arguments, redirections = _without_redirections(words[start:])
            if start or not commands:
                commands.append([])
            commands[-1] += arguments
            before = (x for x in texts[:start] if not (_precedes_arguments(x) or x in _PROMPTS))
            ignored += [" ".join(before), " ".join(redirections)]
    notes = [f"{brief(x)} is no argument of benchdnn's, and is ignored" for x in ignored if x]
    return Pasted(commands, notes)


def _lines(text: str) -> Iterator[str]:
    """Joined at backslashes, and without a leading >, which is a prompt or Markdown's quote."""
    pieces: list[str] = []
    for raw in text.splitlines():
        line = raw.rstrip().removeprefix(">")
        if pieces and line.lstrip().startswith("--"):
            line = f" {line}"
        elif pieces and _is_split_word(pieces[-1], line.lstrip()):
            pieces[-1], line = pieces[-1].rstrip(), line.lstrip()
        is_comment = line.lstrip().startswith("#")
        pieces.append("" if is_comment else line.removesuffix("\\").removesuffix(" ^"))
        if is_comment or not line.endswith("\\"):
            yield "".join(pieces)
            pieces = []
    yield "".join(pieces)


def _is_split_word(before: str, after: str) -> bool:
    """Batch files cut a list at a comma, and put spaces around the backslash."""
    if before.endswith(" "):
        return before.rstrip().endswith((",", "+")) and not _CERTAIN_SHAPE.match(after)
    return before.endswith((",", "+", ":", "="))


def _statements(line: str) -> Iterator[list[_Word]]:
    words: list[_Word] = []
    for token in _TOKEN.finditer(line):
        if token["separator"]:
            yield words
            words = []
        elif not token["blank"]:
            # No argument has a use for a quote or a backslash.
            text = token[0].replace("'", "").replace('"', "").replace("\\", "")
            words += [_Word(text, bool(token["redirection"]))] if text else []
    yield words


def _start_of_arguments(words: list[str]) -> int | None:
    """Past any prompt, variables and launcher. None for a statement that is not for benchdnn."""
    if words and _OPTION_START.match(words[0]) and "__REPRO:" not in words:
        return 0
    for index, word in enumerate(words[1:], 1):
        if _precedes_arguments(words[index - 1]) and _is_argument(word):
            return index
    if words and _is_argument(words[0]):
        return 0
    if words[1:] and words[0] in _PROMPTS and _is_argument(words[1]):
        return 1
    return next((index for index, word in enumerate(words) if word in _DRIVER_FLAGS), None)


def _precedes_arguments(word: str) -> bool:
    return word in _LABELS or word.removesuffix(".exe").endswith("benchdnn")


def _is_argument(word: str) -> bool:
    return bool(_OPTION_START.match(word) or SHAPE_START.match(word))


def _without_redirections(words: list[_Word]) -> tuple[list[str], list[str]]:
    arguments: list[str] = []
    redirections: list[str] = []
    is_target = False
    for word in words:
        (redirections if word.is_redirection or is_target else arguments).append(word.text)
        is_target = word.is_redirection
    return arguments, redirections
