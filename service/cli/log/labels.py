"""Names for a log's problems: the shape, and as few more words as tell equal shapes apart."""

from collections import defaultdict
from typing import Any

from primd.schemas.notation import lines

_WORD, _DTYPE, _LAYOUT = range(3)  # in the order in which they are tried
Facts = dict[tuple[int, str], str]


def labels(problems: list[dict[str, Any]]) -> list[str]:
    alike: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, problem in enumerate(problems):
        alike[problem["kind"], problem["shape"]].append(index)
    found: dict[int, str] = {}
    for (_, shape), indices in alike.items():
        words = _distinguishing_words([_facts(problems[index]["text"]) for index in indices])
        found |= {
            i: " ".join(filter(None, (shape, *x))) for i, x in zip(indices, words, strict=True)
        }
    return [found[index] for index in range(len(problems))]


def _distinguishing_words(rows: list[Facts]) -> list[tuple[str, ...]]:
    """A fact is shown only in rows that would look the same without it."""
    shown: list[tuple[str, ...]] = [()] * len(rows)
    for key in sorted({key: None for row in rows for key in row}, key=lambda key: key[0]):
        values = defaultdict(set)
        for words, row in zip(shown, rows, strict=True):
            values[words].add(row.get(key, ""))
        shown = [
            (*words, row.get(key, "")) if len(values[words]) > 1 else words
            for words, row in zip(shown, rows, strict=True)
        ]
    return shown


def _facts(text: str) -> Facts:
    api, _, rest = lines.operation(lines.MARKER.split(text)[-1])
    if (timed := lines.split(api, rest)) is None:
        return {}
    facts = {(_WORD, " engine"): timed.entry.engine, (_WORD, " prop"): timed.entry.propagation}
    for word in timed.entry.details.replace(",", " ").split():
        name, *values = word.split(":")
        if "blocked" not in values:
            facts[_WORD, name] = word
            continue
        at = values.index("blocked")
        dtype, layout = [name, *values[: at - 1]], filter(None, values[at + 1 :])
        facts[_DTYPE, name] = ":".join(dtype)
        facts[_LAYOUT, name] = ":".join([name, *layout]).removesuffix(":f0")
    return facts
