"""A seeded sample of one of oneDNN's test files: how many are created, and whether they are right.

python -m benchmarks.benchdnn_files matmul oneDNN/tests/benchdnn/inputs/matmul/test_matmul_ci
"""

import argparse
import random
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from primd.engine.catalog import describe, operations
from primd.engine.engine import Engine
from primd.schemas.errors import Refusal
from primd.schemas.notation.command import Command
from tests.harness import check, create

_MAX_JUDGED_OPERATIONS, _MAX_JUDGED_ELEMENTS = 10**9, 4 * 10**6
_WEIGHTS = ("weights", "scales.weights", "zero_points.weights")


def words_of(path: Path) -> Iterator[str]:
    text = re.sub(r"\\\s*\n\s*", "", re.sub("#.*", "", path.read_text()))
    for word in shlex.split(text):
        if word.startswith("--batch="):
            yield from words_of(path.with_name(word.removeprefix("--batch=")))
        else:
            yield word


def outcome(engine: Engine, text: str, binds: bool) -> str:
    """A wrong result raises."""
    try:
        problem = describe({"problem": text})
        elements = sum(md.count for md in (*problem.inputs.values(), *problem.outputs.values()))
        if operations(problem) > _MAX_JUDGED_OPERATIONS or elements > _MAX_JUDGED_ELEMENTS:
            create(engine, problem.document)
            return "created, and too large to judge"
        check(
            engine, problem.document, bound=[x for x in _WEIGHTS if binds and x in problem.inputs]
        )
    except Refusal as refusal:
        return f"refused: {re.sub(r'[0-9]+', 'N', refusal.message)}"
    return "created, and right"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver")
    parser.add_argument("file", type=Path)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options, engine = parser.parse_args(), Engine()
    cases = list(map(str, Command(options.driver).cases(words_of(options.file))))
    sample = random.Random(options.seed).sample(cases, min(options.count, len(cases)))
    outcomes = Counter(outcome(engine, text, index % 2 == 0) for index, text in enumerate(sample))
    print(f"{len(sample)} of {len(cases)} problems")
    for found, count in outcomes.most_common():
        print(f"{count:5} {found}")


if __name__ == "__main__":
    main()
