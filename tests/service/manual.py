"""The README and the other pages, and the fenced blocks in them."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
FENCED = re.compile(r"^ *(```+|~~~+)([^\n]*)\n(.*?)^ *\1$", re.S | re.M)


class Block(NamedTuple):
    page: str
    language: str
    text: str
    result: str | None = None  # the `output` block or the "gives" line right after it


def blocks(page):
    found, end = [], 0
    for match in FENCED.finditer(text := PAGES[page]):
        language, body = match[2].strip(), textwrap.dedent(match[3])
        follows_code = found and found[-1].language in ("sh", "python") and not found[-1].result
        if language == "output" and follows_code and text[end : match.start()].isspace():
            found[-1] = found[-1]._replace(result=body)
        else:
            gives = re.match(r"\s*gives `(.*?)`", text[match.end() :])
            found.append(Block(page, language, body, gives and gives[1]))
        end = match.end()
    return found


def section(page, title):
    """The text under a second-level heading."""
    return re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", PAGES[page], re.S | re.M)[1]
