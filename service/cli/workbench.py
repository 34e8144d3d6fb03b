"""`primd explain`, `bench`, `compare` and `verify`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

import primd
from primd.engine.layout import broadcast
from primd.schemas.errors import InvalidArgument, printable
from primd.service.cli.arguments import (
    AsJson,
    ProblemWords,
    SpecArgument,
    TensorArguments,
    Url,
    read_tensors,
)
from primd.service.cli.sources import Dims, opened_spec
from primd.service.cli.tables import print_assumed, print_pairs, print_table

Json = dict[str, Any]
MaxMs = Annotated[float, typer.Option(help="How long to time each problem.")]


def _alternatives(client: primd.Client, spec: Json) -> list[tuple[str, Json]]:
    """Each problem's explanation, named by the words that set it apart from the others."""
    first = client.explain(spec)
    named = [(text, client.explain({"problem": text})) for text in first.get("alternatives", [])]
    _print_assumed([first, *(report for _, report in named)])
    if not named:
        return [(first["kind"], first)]
    common = set.intersection(*(set(text.split()) for text, _ in named))
    return [
        (" ".join(word for word in text.split() if word not in common), report)
        for text, report in named
    ]


def _print_assumed(reports: list[Json]) -> None:
    print_assumed(text for report in reports for text in report.get("assumed", ()))


def _print_json(reports: list[Json]) -> None:
    print(json.dumps(reports[0] if len(reports) == 1 else reports, indent=2))


def explain(
    spec: ProblemWords,
    asm: Annotated[bool, typer.Option("--asm", help="Show the generated kernels.")] = False,
    dims: Dims = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Show a problem's wire shapes, broadcasts, implementation and cost."""
    with primd.Client(url) as client, opened_spec(client, " ".join(spec), dims) as document:
        named = [
            (n, x | client.explain(x["spec"], asm=True) if asm else x)
            for n, x in _alternatives(client, document)
        ]
    if as_json:
        _print_json([report for _, report in named])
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
    """Time a problem on generated data."""
    reports = []
    with primd.Client(url) as client, opened_spec(client, " ".join(spec), dims) as document:
        for name, explained in _alternatives(client, document):
            timing = client.benchmark(explained["spec"], max_ms=max_ms)
            rates = {"gflops": explained["flops"], "gb_per_second": explained["bytes"]}
            reports.append(
                {
                    "problem": name,
                    **timing,
                    **{k: v / timing["median_ms"] / 1e6 for k, v in rates.items()},
                }
            )
    if as_json:
        _print_json(reports)
        return
    keys = ("problem", "impl", "min_ms", "median_ms", "runs", "gflops", "gb_per_second")
    columns = ["problem", "impl", "min ms", "median ms", "runs", "GFLOP/s", "GB/s"]
    print_table(columns, ([report[key] for key in keys] for report in reports))


def _mask_sweep(explained: Json) -> Iterator[tuple[str, Json]]:
    """The first binary post-op, or else a new add, under one mask of each strategy."""
    spec = explained["spec"]
    if "dst" not in spec:
        raise InvalidArgument(
            f"--sweep-masks needs a single dst, which a {explained['kind']} has not"
        )
    dims, ops = tuple(spec["dst"].get("view", spec["dst"])["dims"]), spec.get("post_ops", [])
    at = next((i for i, op in enumerate(ops) if op["kind"] == "binary"), len(ops))
    op = (
        {k: v for k, v in ops[at].items() if k != "src1"}
        if at < len(ops)
        else {"kind": "binary", "alg": "add"}
    )
    masks: dict[str, int] = {}
    for mask in range(2 ** len(dims)):
        masks.setdefault(broadcast.strategy(broadcast.dims_of_mask(mask, dims, "mask"), dims), mask)
    for strategy, mask in masks.items():
        yield (
            f"{strategy} (mask {mask})",
            {**spec, "post_ops": [*ops[:at], {**op, "mask": mask}, *ops[at + 1 :]]},
        )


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
        specs = (
            _mask_sweep(named[0][1]) if sweep_masks else ((name, x["spec"]) for name, x in named)
        )
        reports = [{"problem": name, **client.compare(each, max_ms=max_ms)} for name, each in specs]
    if as_json:
        _print_json(reports)
        return
    print_table(
        ["problem", "fused ms", "chained ms", "speedup", "max abs diff"],
        (
            [
                x["problem"],
                x["fused"]["median_ms"],
                x["chained"]["median_ms"],
                x["speedup"],
                x["max_abs_diff"],
            ]
            for x in reports
        ),
    )


def _outcome(verdict: Json) -> str:
    counts = {
        "wrong": verdict["mismatches"],
        "unjudged, as their tolerance admits any value": verdict.get("unjudged"),
    }
    found = (f"{n:,} of {verdict['elements']:,} {what}" for what, n in counts.items() if n)
    return " and ".join(found) or "right"


def verify(
    spec: SpecArgument, tensors: TensorArguments = None, url: Url = None, as_json: AsJson = False
) -> None:
    """Judge your own result, actual.dst=FILE.npy, by float64. Exits with 1 unless right."""
    given = read_tensors(tensors)
    actual = {
        name.removeprefix("actual."): x for name, x in given.items() if name.startswith("actual.")
    }
    with primd.Client(url) as client, opened_spec(client, spec) as document:
        report = client.verify(
            document, {n: x for n, x in given.items() if not n.startswith("actual.")}, actual=actual
        )
    _print_assumed([report])
    if as_json:
        _print_json([report])
    for name, verdict in () if as_json else report["outputs"].items():
        largest = float(verdict["max_abs_error"])
        print(f"{printable(name)}: {_outcome(verdict)}; the largest error is {largest:.3g}")
        if verdict["mismatches"]:
            rows = (
                [
                    x["index"],
                    *(f"{float(x[k]):.8g}" for k in ("actual", "expected")),
                    x["tolerance"],
                ]
                for x in verdict["worst"]
            )
            print_table(["index", "actual", "expected", "tolerance"], rows)
    raise typer.Exit(int(not report["ok"]))
