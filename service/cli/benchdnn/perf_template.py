"""benchdnn's --perf-template: a line of text with fields such as %-Gflops%."""

import re
import statistics
from collections.abc import Callable

from primd.engine.catalog import operations
from primd.engine.workbench.benchdnn import Outcome
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.notation.command import Case
from primd.schemas.notation.drivers import ATTRIBUTES

_FIGURES = "%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"
_NAMED = {
    "def": f"perf,%engine%,%impl%,%name%,%prb%,{_FIGURES}",
    "csv": "perf,%engine%,%impl%,%name%,%dir%,%prop%,%alg%,%cfg%,%dt%,%sdt%,%ddt%,%bia_dt%,%tag%,"
    f"%stag%,%wtag%,%dtag%,%axis%,%flags%,%mb%,%attr%,%desc%,{_FIGURES}",
}
_FIELD = re.compile(r"%([-0+]?)([KMG]?)(\w*)%")
_TIMES: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "-": ("min_", min),
    "0": ("avg_", statistics.fmean),
    "+": ("max_", max),
    "": ("", min),
}
_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}
_OPTIONS = (
    *("activation", "alg", "axis", "bia_dt", "cfg", "ddt", "dir", "direction", "dt", "dtag"),
    *("flags", "group", "mb", "prop", "sdt", "stag", "stat_tag", "tag", "wtag"),
)
_TEXTS = ("attr", "desc", "driver", "engine", "idx", "impl", "name", "prb")
_NUMBERS = ("bw", "cptime", "ctime", "flops", "ibytes", "iobytes", "obytes", "ops", "time")
_NAME = re.compile(r"(?<=[0-9_])_?n(.*)")


class PerfTemplate:
    def __init__(self, text: str) -> None:
        self.text = _NAMED.get(text or "def", text)
        for _, _, name in _FIELD.findall(self.text):
            if name not in (*_OPTIONS, *_TEXTS, *_NUMBERS):
                known = ", ".join(sorted((*_OPTIONS, *_TEXTS, *_NUMBERS)))
                raise InvalidArgument(
                    f"--perf-template has no field {brief(name)}; it has: {known}"
                )

    @property
    def heading(self) -> str:
        return _FIELD.sub(lambda x: _TIMES[x[1]][0] + x[2] + x[3], self.text)

    def filled(self, index: int, case: Case, problem: str, outcome: Outcome) -> str:
        """An option that the case leaves at its default is empty."""
        assert outcome.problem
        options = {name.replace("-", "_"): value for name, value in case.options.items()}
        attributes = (f"--{x}={y}" for x, y in case.options.items() if y and x in ATTRIBUTES)
        name = _NAME.search(case.shape)
        texts = {"attr": " ".join(attributes), "desc": case.shape, "driver": case.driver}
        texts |= {"engine": "cpu", "idx": str(index), "impl": outcome.impl, "prb": problem}
        texts |= {"name": f'"{name[1].strip(chr(34))}"' if name else ""}
        mds = (outcome.problem.inputs.values(), outcome.problem.outputs.values())
        read, written = (sum(md.nbytes for md in each) for each in mds)
        work = operations(outcome.problem)

        def value(field: re.Match[str]) -> str:
            statistic, unit, name = field.groups()
            if name not in _NUMBERS:
                return (texts | options).get(name, "")
            milliseconds = _TIMES[statistic][1](outcome.times)
            numbers = {"ibytes": read, "obytes": written, "iobytes": read + written, "ops": work}
            rates = {
                "bw": (read + written) * 1e3 / milliseconds,
                "flops": work * 1e3 / milliseconds,
            }
            times = {"time": milliseconds, "ctime": outcome.create_ms, "cptime": outcome.create_ms}
            return f"{(numbers | rates | times)[name] / _UNITS[unit]:g}"

        return _FIELD.sub(value, self.text)
