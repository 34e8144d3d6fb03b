"""Reports on a terminal. Cells are plain text, whatever brackets they hold."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from primd.schemas.errors import printable


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {cell(item)}" for name, item in value.items()) or "-"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def print_table(columns: Sequence[str], rows: Iterable[Iterable[object]], title: str = "") -> None:
    table = Table(
        box=box.SIMPLE_HEAD, show_header=any(columns), title=title or None, title_justify="left"
    )
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    console = Console()
    console.width = console.width if console.is_terminal else 240  # a pipe should get whole lines
    console.print(table)


def print_pairs(report: Mapping[str, object]) -> None:
    print_table(["", ""], ((name.replace("_", " "), value) for name, value in report.items()))


def print_assumed(texts: Iterable[str]) -> None:
    for text in dict.fromkeys(texts):
        print(f"assumed: {printable(text)}", file=sys.stderr)


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def print_json_reports(reports: Sequence[object]) -> None:
    """A lone report is not put in a list."""
    print_json(reports[0] if len(reports) == 1 else reports)
