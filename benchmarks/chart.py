"""Every ratio of a run as one SVG: a row of dots for each group, on a logarithmic axis."""

import math
from collections.abc import Mapping, Sequence

_LOW, _HIGH, _LEFT, _WIDTH, _ROW = 0.5, 3, 120, 560, 36


def _x(ratio: float) -> float:
    return _LEFT + _WIDTH * math.log(min(max(ratio, _LOW), _HIGH) / _LOW) / math.log(_HIGH / _LOW)


def dots(groups: Mapping[str, Sequence[float]]) -> str:
    bottom = 40 + _ROW * len(groups)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(f'<text x="{_LEFT}" y="22">Speed against oneDNN; each dot is one problem</text>')
    for tick in (_LOW, 0.7, 1, 1.5, 2, _HIGH):
        colour, label = "#444" if tick == 1 else "#ddd", f"{'≥ ' * (tick == _HIGH)}{tick}x"
        parts.append(f'<path d="M{_x(tick):.0f} 36V{bottom}" stroke="{colour}"/>')
        parts.append(
            f'<text x="{_x(tick):.0f}" y="{bottom + 18}" text-anchor="middle">{label}</text>'
        )
    for index, (name, ratios) in enumerate(groups.items()):
        y = 40 + _ROW * index + _ROW // 2
        parts.append(f'<text x="{_LEFT - 14}" y="{y + 4}" text-anchor="end">{name}</text>')
        for rank, ratio in enumerate(sorted(ratios)):
            place = f'cx="{_x(ratio):.0f}" cy="{y + 6 * (rank % 3 - 1)}"'
            colour = "#c2410c" if ratio < 1 else "#1d4ed8"
            parts.append(f'<circle {place} r="4" fill="{colour}" opacity=".7"/>')
    size = f'width="{_LEFT + _WIDTH + 40}" height="{bottom + 30}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Arial" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])
