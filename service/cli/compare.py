"""`primd compare`: what fusing gains."""

from collections.abc import Iterator
from typing import Annotated

import typer

import primd
from primd.schemas.wire import Json
from primd.service.cli.alternatives import explained_alternatives
from primd.service.cli.arguments import AsJson, MaxMs, ProblemWords, Url
from primd.service.cli.sources import Dims, opened_spec
from primd.service.cli.tables import print_json_reports, print_table


def command(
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
        named = explained_alternatives(client, document)
        unswept = ((name, x["spec"]) for name, x in named)
        specs = _mask_sweeps(client, named) if sweep_masks else unswept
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
            _verdict(x),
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


def _mask_sweeps(client: primd.Client, named: list[tuple[str, Json]]) -> Iterator[tuple[str, Json]]:
    for name, explained in named:
        for x in client.explain(explained["spec"], sweep_masks=True)["mask_sweep"]:
            mask = f"{x['strategy']} (mask {x['mask']})"
            yield f"{name} {mask}" if len(named) > 1 else mask, x["spec"]


def _verdict(report: Json) -> str:
    if report["within_spread"]:
        return "within the spread"
    return "faster" if report["speedup"] > 1 else "slower"
