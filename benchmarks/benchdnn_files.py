"""A seeded sample of oneDNN's test files: how many problems are created, and are they right?

python -m benchmarks.benchdnn_files oneDNN/tests/benchdnn/inputs [DRIVER ...] [--files other]
"""

import argparse
import heapq
import random
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import heading, row
from primd.engine.catalog import describe, operations
from primd.engine.engine import Engine
from primd.engine.workbench.calibration import unsaturated
from primd.engine.workbench.samples import is_weights, sample_inputs
from primd.schemas.errors import Refusal
from primd.schemas.notation import batch
from primd.schemas.notation.command import Case, Command
from primd.schemas.notation.drivers import DRIVERS
from tests.harness import check, create

_MAX_JUDGED_OPERATIONS, _MAX_JUDGED_ELEMENTS = 10**9, 4 * 10**6
_RIGHT, _LARGE, _WRONG = "right", "too large to judge", "wrong"


def cases_of(folder: Path, files: str) -> Iterator[Case]:
    for path in sorted(folder.glob("test_*")):
        is_ci = path.name.endswith(("_ci", "_smoke"))
        if is_ci == (files == "ci") and "gpu" not in path.name:
            yield from Command(folder.name).cases(batch.expanded([f"--batch={path}"]))


def outcome(engine: Engine, text: str, binds: bool) -> str:
    try:
        problem = describe({"problem": text})
        mds = [md for x in problem.parts for md in (*x.inputs.values(), *x.outputs.values())]
        is_large = sum(md.count for md in mds) > _MAX_JUDGED_ELEMENTS
        if is_large or operations(problem) > _MAX_JUDGED_OPERATIONS:
            create(engine, problem.document)
            return _LARGE
        bound = [name for name in problem.free_inputs if binds and is_weights(name)]
        check(engine, problem.document, unsaturated(problem, sample_inputs(problem)), bound=bound)
    except Refusal as refusal:
        return re.sub(r"\b[0-9][0-9,]*", "N", refusal.message)
    except AssertionError as error:
        print(f"{text}: {error}")
        return _WRONG
    return _RIGHT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("drivers", nargs="*", default=list(DRIVERS))
    parser.add_argument("--files", choices=["ci", "other"], default="ci", help="ci has smoke too")
    parser.add_argument("--count", type=int, default=60, help="for each driver")
    parser.add_argument("--seed", type=int, default=0)
    options, engine = parser.parse_args(), Engine()
    every: Counter[str] = Counter()
    refusals: Counter[str] = Counter()
    heading("driver", "sampled", "created", "judged", "wrong")

    def report(name: str, outcomes: Counter[str]) -> None:
        judged = outcomes[_RIGHT] + outcomes[_WRONG]
        share = (judged + outcomes[_LARGE]) / outcomes.total()
        row(name, outcomes.total(), f"{share:.1%}", judged, outcomes[_WRONG])

    for driver in options.drivers:
        draw, cases = random.Random(options.seed), cases_of(options.inputs / driver, options.files)
        sample = heapq.nlargest(options.count, cases, key=lambda _, draw=draw: draw.random())
        outcomes = Counter(outcome(engine, str(x), i % 2 == 0) for i, x in enumerate(sample))
        if outcomes:
            report(driver, outcomes)
        every += outcomes
        refusals.update(
            f"{driver}: {x}" for x in outcomes.elements() if x not in (_RIGHT, _LARGE, _WRONG)
        )
    report("all", every)
    print("\nRefused:", *(f"{count:5} {why}" for why, count in refusals.most_common()), sep="\n")
    raise SystemExit(every[_WRONG] > 0)


if __name__ == "__main__":
    main()
