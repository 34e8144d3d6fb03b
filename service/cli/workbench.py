"""`primd explain`, `bench`, `compare` and `benchdnn`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

import primd
from primd.schemas.wire import Json
from primd.service.cli.arguments import (
    AsJson,
    ProblemWords,
    Url,
)
from primd.service.cli.sources import Dims, opened_spec
from primd.service.cli.tables import (
    distinctions,
    print_assumed,
    print_json_reports,
    print_pairs,
    print_table,
)

BenchdnnWords = Annotated[
    list[str], typer.Argument(metavar="ARGS", help="As in --conv --mode=P --mb=2 --batch=FILE.")
]
MaxMs = Annotated[float, typer.Option(help="How long to time each problem.")]


def _alternatives(client: primd.Client, spec: Json) -> list[tuple[str, Json]]:
    """Each problem's explanation, named by the words that set it apart from the others."""
    first = client.explain(spec)
    named = [(text, client.explain({"problem": text})) for text in first.get("alternatives", [])]
    _print_assumed([first, *(report for _, report in named)])
    if not named:
        return [(first["kind"], first)]
    names = distinctions([text.split() for text, _ in named])
    return [(name or "the defaults", x) for name, (_, x) in zip(names, named, strict=True)]


def _print_assumed(reports: list[Json]) -> None:
    print_assumed(text for report in reports for text in report.get("assumed", ()))


def explain(
    spec: ProblemWords,
    asm: Annotated[bool, typer.Option("--asm", help="Show the generated kernels.")] = False,
    isa: Annotated[
        str | None, typer.Option(help="As on another CPU, such as neon, avx2 or avx512_amx.")
    ] = None,
    dims: Dims = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Show a problem's wire shapes, broadcasts, implementation and cost."""
    with primd.Client(url) as client, opened_spec(client, " ".join(spec), dims) as document:
        named = [
            (n, x | client.explain(x["spec"], asm=asm, isa=isa) if asm or isa else x)
            for n, x in _alternatives(client, document)
        ]
    if as_json:
        print_json_reports([report for _, report in named])
        return
    for name, report in named:
        figures = ("id", "impl", "flops", "bytes", "scratch_bytes")
        print_pairs({"problem": name, **{figure: report[figure] for figure in figures}})
        print_table(
            ["argument", "datatype", "wire shape", "descriptor", "broadcast"],
            (
                [x["name"], x["datatype"], x["shape"], x["md"], x.get("broadcast")]
                for x in report["inputs"] + report["outputs"]
            ),
        )
        print_table(
            ["primitive", "implementation", "decision"], (x.values() for x in report["dispatch"])
        )
        for kernel, listing in report.get("asm", {}).items():
            print(f"# {kernel}\n{listing}")


def bench(
    spec: ProblemWords,
    max_ms: MaxMs = 300,
    dims: Dims = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Time a problem on generated data. For a graph or a model, also each of its steps."""
    reports = []
    with primd.Client(url) as client, opened_spec(client, " ".join(spec), dims) as document:
        for name, explained in _alternatives(client, document):
            by_step = explained["kind"] == "graph"
            timing = client.benchmark(explained["spec"], max_ms=max_ms, by_step=by_step)
            rates = {"gflops": explained["flops"], "gb_per_second": explained["bytes"]}
            reports.append(
                {
                    "problem": name,
                    **timing,
                    **{k: v / timing["median_ms"] / 1e6 for k, v in rates.items()},
                }
            )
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
        least = sum(step["peak_share"] * step["median_ms"] for step in group)
        return f"{least / (total(group, 'median_ms') or 1):.0%} of {group[0]['bound']}"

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


def _mask_sweeps(client: primd.Client, named: list[tuple[str, Json]]) -> Iterator[tuple[str, Json]]:
    for name, explained in named:
        for x in client.explain(explained["spec"], sweep_masks=True)["mask_sweep"]:
            mask = f"{x['strategy']} (mask {x['mask']})"
            yield f"{name} {mask}" if len(named) > 1 else mask, x["spec"]


def compare(
    spec: ProblemWords,
    sweep_masks: Annotated[
        bool, typer.Option("--sweep-masks", help="Try every broadcast strategy.")
    ] = False,
    max_ms: MaxMs = 300,
    dims: Dims = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Time a problem fused, and as the chain of primitives that it replaces."""
    with primd.Client(url) as client, opened_spec(client, " ".join(spec), dims) as document:
        named = _alternatives(client, document)
        own = ((name, x["spec"]) for name, x in named)
        specs = _mask_sweeps(client, named) if sweep_masks else own
        reports = [{"problem": name, **client.compare(each, max_ms=max_ms)} for name, each in specs]
    if as_json:
        print_json_reports(reports)
        return
    rows = (
        [
            x["problem"],
            *(x[form]["median_ms"] for form in ("fused", "chained")),
            f"{x['speedup']:.2f}",
            f"{x['speedup_low']:.2f} to {x['speedup_high']:.2f}",
            "within the spread"
            if x["within_spread"]
            else "faster"
            if x["speedup"] > 1
            else "slower",
            x["max_abs_diff"],
        ]
        for x in reports
    )
    columns = [
        "problem",
        "fused ms",
        "chained ms",
        "speedup",
        "spread",
        "fusing is",
        "max abs diff",
    ]
    print_table(columns, rows)
    print("Chained is the same work as separate primitives, with f32 in memory between them.")


def benchdnn(arguments: BenchdnnWords) -> None:
    """Run benchdnn's command line on primd, in this process. Exits with 1 if any case fails."""
    from primd.service.cli.benchdnn import run  # late, because Numba takes a second to load

    raise typer.Exit(run(arguments))
