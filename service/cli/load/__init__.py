"""`primd load`: a bounded load test that checks every result."""

import asyncio
import os
from typing import Annotated

import typer

import primd
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.names import is_name
from primd.service.cli.arguments import LOCAL_URL, AsJson, read_spec, read_tensors, split_tensors
from primd.service.cli.load.connections import Connections
from primd.service.cli.load.pacing import MAX_OUTSTANDING, measure
from primd.service.cli.load.targets import ModelTarget, PrimitiveTarget, Target
from primd.service.cli.sources import Dims, read_dims
from primd.service.cli.tables import print_json_reports, print_pairs, print_table

_COLUMNS = ("concurrency", "requests_per_second", "p50_ms", "p99_ms", "mean_batch_size", "errors")
_WORDS_HELP = (
    "A model's name, and any inputs to call it with; or a spec: JSON, benchdnn arguments, "
    "a verbose line, or a file of one."
)


def command(
    words: Annotated[
        list[str], typer.Argument(metavar="MODEL [NAME=FILE.npy...] | SPEC", help=_WORDS_HELP)
    ],
    url: Annotated[str, typer.Option(help="The server to load.")] = LOCAL_URL,
    concurrency: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N...]",
            help="Callers that each wait for a reply; several counts give a table. Default: 4.",
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(min=0.01, help="Calls a second, whether or not replies come.")
    ] = None,
    duration: Annotated[
        float, typer.Option(min=0.01, max=86400, help="Seconds, for each count of callers.")
    ] = 10,
    dim: Dims = None,
    as_json: AsJson = False,
) -> None:
    """Load a server with one model or primitive. Exits with 1 if any call fails."""
    if concurrency and rate:
        raise InvalidArgument("--concurrency and --rate are two ways to pace the calls; give one")
    counts = _counts(concurrency or "4")
    with primd.Client(url, retries=0, timeout=60, verbose="none") as client:
        target = _target(client, words, read_dims(dim))
        reports = [
            asyncio.run(measure(target, Connections(url), duration, count, rate))
            for count in counts
        ]
    if as_json:
        print_json_reports(reports)
    elif len(reports) > 1:
        columns = [name for name in _COLUMNS if name in reports[0]]
        rows = ([report.get(name) for name in columns] for report in reports)
        print_table([name.replace("_", " ") for name in columns], rows)
        for report in reports:
            if report["errors"]:
                print_pairs({f"errors with {report['concurrency']}": report["errors_by_cause"]})
    else:
        print_pairs(reports[0])
    raise typer.Exit(int(any(report["errors"] for report in reports)))


def _counts(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(
        x.isdecimal() and len(x) < 9 and 0 < int(x) <= MAX_OUTSTANDING for x in words
    ):
        advice = f"give counts from 1 to {MAX_OUTSTANDING}, as in 1,4,16"
        raise typer.BadParameter(f"{brief(text)}; {advice}", param_hint="--concurrency")
    return list(map(int, words))


def _target(client: primd.Client, words: list[str], sizes: dict[str, int]) -> Target:
    source, assignments = split_tensors(words)
    if is_name(source) and not os.path.isfile(source):
        if assignments and sizes:
            raise InvalidArgument("the inputs give the sizes; leave out --dim")
        return ModelTarget(client, source, sizes, read_tensors(assignments))
    if source.lower().endswith(".onnx"):
        raise InvalidArgument("give a model's name; `primd models load FILE.onnx` stores one")
    if sizes:
        raise InvalidArgument('--dim is for a model by name; in a spec, write "dims"')
    return PrimitiveTarget(client, read_spec(" ".join(words)))
