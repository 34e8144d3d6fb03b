"""`primd bench`: the time of a problem, and of each step of a graph."""

from collections import defaultdict

import primd
from primd.schemas.wire import Json
from primd.service.cli.alternatives import explained_alternatives
from primd.service.cli.arguments import AsJson, MaxMs, ProblemWords, Url
from primd.service.cli.sources import Dims, opened_spec
from primd.service.cli.tables import print_json_reports, print_table


def command(
    spec: ProblemWords,
    max_ms: MaxMs = 300,
    dims: Dims = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Time a problem on generated data. For a graph or a model, also each of its steps."""
    reports = []
    with primd.Client(url) as client, opened_spec(client, " ".join(spec), dims) as document:
        for name, explained in explained_alternatives(client, document):
            by_step = explained["kind"] == "graph"
            timing = client.benchmark(explained["spec"], max_ms=max_ms, by_step=by_step)
            nanoseconds = 1e6 * timing["median_ms"]
            rates = {
                "gflops": explained["flops"] / nanoseconds,
                "gb_per_second": explained["bytes"] / nanoseconds,
            }
            reports.append({"problem": name, **timing, **rates})
    if as_json:
        print_json_reports(reports)
        return
    keys = ("problem", "impl", "min_ms", "median_ms", "high_ms", "runs", "gflops", "gb_per_second")
    columns = ["problem", "impl", "min ms", "median ms", "90% under", "runs", "GFLOP/s", "GB/s"]
    print_table(columns, ([report[key] for key in keys] for report in reports))
    for report in reports:
        if "steps" in report:
            _print_steps(report["steps"], report["peak"])


def _print_steps(steps: list[Json], peak: Json) -> None:
    """Equal steps share a row, and the costliest come first."""
    groups: dict[tuple[str, ...], list[Json]] = defaultdict(list)
    for step in steps:
        groups[tuple(step[key] for key in ("kind", "shape", "fused", "impl"))].append(step)

    def total(group: list[Json], key: str) -> float:
        return float(sum(step[key] for step in group))

    def of_peak(group: list[Json]) -> str:
        ms_at_peak = sum(step["peak_share"] * step["median_ms"] for step in group)
        return f"{ms_at_peak / (total(group, 'median_ms') or 1):.0%} of {group[0]['bound']}"

    rows = (
        [
            *key,
            len(group),
            total(group, "median_ms"),
            f"{total(group, 'share'):.1%}",
            of_peak(group),
        ]
        for key, group in sorted(groups.items(), key=lambda item: -total(item[1], "median_ms"))
    )
    print_table(["step", "shape", "fused", "impl", "count", "ms", "share", "peak"], rows)
    print(
        f"The peak of compute is {peak['gflops']:.0f} GFLOP/s in f32, which 8-bit steps can pass. "
        "That of memory is a copy of as many bytes; "
        f"a large one moves {peak['gb_per_second']:.0f} GB/s."
    )
