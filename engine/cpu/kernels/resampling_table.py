"""Fills a resampling's table: for each output along a dim, its inputs and their weights."""

from dataclasses import dataclass

from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, I32, clamp, lane_indices, where
from primd.engine.cpu.runtime.launch import Loop, Machine
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.space import Space

ROWS = {"nearest": ("low",), "linear": ("low", "high", "low_share", "high_share")}
ROW_MULTIPLE = 16  # so that every vector in a row is full
_TILE = 4096  # short enough that positions within it are exact in f64


@dataclass(frozen=True)
class Positions:
    """Output o lies at (2o + 1) * inputs / unit, where the unit is twice the count of outputs."""

    alg: str

    def emit(self, k: KernelCode) -> None:
        inputs, unit, lanes = k.param("inputs"), 2 * k.param("outputs"), k.isa.lanes
        start = (2 * (k.param("first") + k.start("outputs")) + 1) * inputs
        if self.alg == "linear":  # from the center of the input before the first, to stay positive
            start += k.param("outputs")
        base, offset = (start // unit).to(F64), (start % unit).to(F64)
        with k.loop(k.count("outputs"), step=lanes) as at:
            position = (lane_indices(k, lanes).to(F64) + at.to(F64)) * (2 * inputs).to(F64) + offset
            quotient = (position / unit.to(F64)).apply("floor")
            low, last = quotient + base, (inputs - 1).to(F64)
            rows = [clamp(low, 0, last).to(I32)]
            if self.alg == "linear":
                part = position - quotient * unit.to(F64)
                is_between = (part > 0) & (low >= 1) & (low <= last)
                low = clamp(low - 1, 0, last)
                # On a sample both halves read it: a weight of 0 on an infinity would give NaN.
                share = where(is_between, part / unit.to(F64), 0.5)
                high = where(is_between, low + 1, low)
                rows = [low.to(I32), high.to(I32), (1 - share).to(F32), share.to(F32)]
            for index, row in enumerate(rows):
                (k.pointer("dst") + index * k.param("pitch") + 4 * at).store(row)


def positions(
    machine: Machine, alg: str, table: Tensor, inputs: int, outputs: int, first: int
) -> Launch:
    """`table` has a row of 4-byte words for each of `ROWS[alg]`, and starts at output `first`."""
    count = table.md.dims[1]
    space = Space.of((1, count), {"dst": table.slice(0, 0, 1)})
    params = {"inputs": inputs, "outputs": outputs, "first": first, "pitch": 4 * count}
    return machine.launch(Positions(alg), space, [Loop(1, _TILE, "outputs")], params, count)
