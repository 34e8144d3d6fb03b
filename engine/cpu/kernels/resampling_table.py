"""Fills a resampling's table: for each output along a dim, its inputs and their weights."""

from dataclasses import dataclass

from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, F64, I32, clamp, lane_indices, where
from primd.engine.cpu.runtime.launch import Loop, Machine
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import Dims, DType, round_up
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space

# The table's rows. An output is src[low] * low_share + src[high] * high_share, or else src[low].
_ROWS = {"nearest": ("low",), "linear": ("low", "high", "low_share", "high_share")}
_ROW_MULTIPLE = 16  # so that every vector in a row is full
_ENTRY_BYTES = 4  # an s32 index or an f32 share
_TILE = 4096  # short enough that positions within it are exact in f64


@dataclass(frozen=True)
class ResamplingTable:
    """Output o lies at (o + 1/2) * inputs / outputs in src. Doubled, that is exact in integers."""

    alg: str

    def emit(self, k: KernelCode) -> None:
        inputs, denominator, lanes = k.param("inputs"), 2 * k.param("outputs"), k.isa.lanes
        start = (2 * (k.param("first") + k.start("outputs")) + 1) * inputs
        if self.alg == "linear":  # from the center of the input before the first, to stay positive
            start += k.param("outputs")
        base, offset = (start // denominator).to(F64), (start % denominator).to(F64)
        with k.loop(k.count("outputs"), step=lanes) as at:
            position = (lane_indices(k, lanes).to(F64) + at.to(F64)) * (2 * inputs).to(F64) + offset
            quotient = (position / denominator.to(F64)).apply("floor")
            low, last = quotient + base, (inputs - 1).to(F64)
            rows = {"low": clamp(low, 0, last).to(I32)}
            if self.alg == "linear":
                remainder = position - quotient * denominator.to(F64)
                is_between = (remainder > 0) & (low >= 1) & (low <= last)
                low = clamp(low - 1, 0, last)
                # On a sample both halves read it: a weight of 0 on an infinity would give NaN.
                share = where(is_between, remainder / denominator.to(F64), 0.5)
                high = where(is_between, low + 1, low)
                rows = {
                    "low": low.to(I32),
                    "high": high.to(I32),
                    "low_share": (1 - share).to(F32),
                    "high_share": share.to(F32),
                }
            for index, name in enumerate(_ROWS[self.alg]):
                (k.pointer("dst") + index * k.param("pitch") + _ENTRY_BYTES * at).store(rows[name])


def table_layout(alg: str, outputs: int) -> Memory:
    return Memory.dense((len(_ROWS[alg]), round_up(outputs, _ROW_MULTIPLE)), DType.s32)


def table_rows(alg: str, table: Tensor, dims: Dims) -> dict[str, Tensor]:
    """Each row by its name, as an operand of `dims`, in which only the outputs' is over 1."""
    return {
        name: table.restrided(dims, (1,) * len(dims), index * table.md.dims[1])
        for index, name in enumerate(_ROWS[alg])
    }


def fill_table(
    machine: Machine, alg: str, table: Tensor, inputs: int, outputs: int, first: int
) -> Launch:
    """`table` has a `table_layout`, and starts at output `first`."""
    count = table.md.dims[1]
    space = Space.of((1, count), {"dst": table.slice(0, 0, 1)})
    params = {"inputs": inputs, "outputs": outputs, "first": first, "pitch": _ENTRY_BYTES * count}
    return machine.launch(ResamplingTable(alg), space, [Loop(1, _TILE, "outputs")], params, count)
