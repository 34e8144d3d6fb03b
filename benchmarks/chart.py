"""Speed ratios as SVG, on a logarithmic axis.

`python -m benchmarks.chart` draws each CPU's summary table in docs/performance.md.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
_LOW, _HIGH, _LEFT, _WIDTH, _TOP = 0.5, 3, 260, 480, 40
_SLOWER, _FASTER = "#c2410c", "#1d4ed8"
# A heading, a table, and the chart of its first figures.
_SUMMARY = re.compile(r"^### (.+)\n(?:[^|#\n].*\n|\n)*((?:\|.*\n)+)\n!\[.*\]\((charts/.+)\)$", re.M)


def _x(ratio: float) -> float:
    return _LEFT + _WIDTH * math.log(min(max(ratio, _LOW), _HIGH) / _LOW) / math.log(_HIGH / _LOW)


def _colour(ratio: float) -> str:
    return _SLOWER if ratio < 1 else _FASTER


def _figure(title: str, rows: Mapping[str, Iterable[str]], row_height: int) -> str:
    """Each row's marks are drawn about y = 0."""
    bottom = _TOP + row_height * len(rows)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(f'<text x="20" y="22">{title}</text>')
    for tick in (_LOW, 0.7, 1, 1.5, 2, _HIGH):
        sign = {_LOW: "≤ ", _HIGH: "≥ "}.get(tick, "")
        x, colour = f"{_x(tick):.0f}", "#444" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} 36V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{sign}{tick}x</text>')
    for index, (name, marks) in enumerate(rows.items()):
        label = f'<text x="{_LEFT - 14}" y="4" text-anchor="end">{name}</text>'
        y = _TOP + row_height * index + row_height // 2
        parts.append(f'<g transform="translate(0 {y})">{label}{"".join(marks)}</g>')
    size = f'width="{_LEFT + _WIDTH + 40}" height="{bottom + 30}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Arial" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def dots(groups: Mapping[str, Sequence[float]]) -> str:
    def dot(rank: int, ratio: float) -> str:
        place = f'cx="{_x(ratio):.0f}" cy="{6 * (rank % 3 - 1)}"'
        return f'<circle {place} r="4" fill="{_colour(ratio)}" opacity=".7"/>'

    rows = {name: [dot(*x) for x in enumerate(sorted(ratios))] for name, ratios in groups.items()}
    return _figure("Speed against oneDNN; each dot is one problem", rows, 36)


def _bar(mean: float, worst: float) -> list[str]:
    return [
        f'<path d="M{_x(1):.0f} 0H{_x(mean):.0f}" stroke="{_colour(mean)}" stroke-width="14"/>',
        f'<circle cx="{_x(worst):.0f}" r="4" fill="white" stroke="{_colour(worst)}"/>',
    ]


def summaries() -> dict[Path, str]:
    """Each chart's file, and what it should hold."""
    charts = {}
    for cpu, table, file in _SUMMARY.findall((DOCS / "performance.md").read_text()):
        cells = [line.replace("*", "").split("|")[1:5] for line in table.splitlines()[2:]]
        rows = {work.strip(): _bar(float(mean), float(worst)) for work, _, mean, worst in cells}
        title = f"{cpu}: speed over the peer's. A bar is the geomean, and a ring the worst case"
        charts[DOCS / file] = _figure(title, rows, 24)
    return charts


if __name__ == "__main__":
    for path, chart in summaries().items():
        path.write_text(chart)
