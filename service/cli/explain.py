"""`primd explain`: how a problem would run."""

from typing import Annotated

import typer

import primd
from primd.service.cli.alternatives import explained_alternatives
from primd.service.cli.arguments import AsJson, ProblemWords, Url
from primd.service.cli.sources import Dims, opened_spec
from primd.service.cli.tables import print_json_reports, print_pairs, print_table


def command(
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
        named = explained_alternatives(client, document)
        if asm or isa:
            for _, report in named:
                report |= client.explain(report["spec"], asm=asm, isa=isa)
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
