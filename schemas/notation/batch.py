"""benchdnn's batch files, which hold more arguments and may include others."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.notation.drivers import DRIVERS

_COMMENT, _CONTINUATION = re.compile(r"(?<!\S)#.*"), re.compile(r"\s*+\\(?:\s++|$)")


def expanded(arguments: Iterable[str]) -> Iterator[str]:
    """With each --batch=FILE replaced by that file's words."""
    return _Includer().expanded(arguments, ())


class _Includer:
    """As in benchdnn, a file may be in the folder of any earlier one, or in inputs/DRIVER."""

    def __init__(self) -> None:
        self._folders, self._driver = {Path(): None}, ""

    def expanded(self, words: Iterable[str], including: tuple[Path, ...]) -> Iterator[str]:
        for word in words:
            self._driver = word[2:] if word[2:] in DRIVERS else self._driver
            if not word.startswith("--batch="):
                yield word
                continue
            path = self._located(word.removeprefix("--batch="), including)
            if path.resolve() in including:
                raise InvalidArgument(f"{path} includes itself; remove that --batch")
            self._folders[path.parent] = None
            yield from self.expanded(_words(path.read_bytes()), (*including, path.resolve()))

    def _located(self, name: str, including: tuple[Path, ...]) -> Path:
        beside = [path.parent for path in including[-1:]]
        folders = [*beside, *self._folders, Path("inputs", self._driver)]
        # Path.expanduser would raise for the home of a user who does not exist.
        for path in (folder / os.path.expanduser(name) for folder in folders):
            if path.exists() and not path.is_dir():
                return path
        where = f", which {including[-1].name} includes," if including else ""
        searched = ", ".join(map(str, dict.fromkeys(folders)))
        raise InvalidArgument(f"the batch file {brief(name)}{where} is not in: {searched}")


def _words(content: bytes) -> list[str]:
    text = "\n".join(content.decode(json.detect_encoding(content), "replace").splitlines())
    text = _CONTINUATION.sub(_joint, _COMMENT.sub("", text))
    return text.replace('"', "").replace("'", "").split()


def _joint(match: re.Match[str]) -> str:
    """A continued line goes on with the same word, unless an option starts there."""
    return " " if match.string.startswith("--", match.end()) else ""
