"""Writes 0, 1, 2 and so on into a dense integer tensor."""

from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Access, lanes_for, spans
from primd.engine.cpu.jit.convert import STORAGE
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I64, lane_indices
from primd.engine.cpu.runtime.launch import Loop, Machine
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.space import Space

_TILE = 1 << 14


@dataclass(frozen=True)
class Count:
    dst: Access
    lanes: int

    def emit(self, k: KernelCode) -> None:
        row = self.dst.row(k, "dst", "cols", {})
        for span in spans(k, k.count("cols"), self.lanes):
            indices = lane_indices(k, span.lanes).to(I64) + (k.start("cols") + span.start)
            row.store_stored(span, indices.to(STORAGE[self.dst.dtype]))


def count_into(machine: Machine, dst: Tensor) -> Launch:
    count = dst.md.count
    lanes = lanes_for(count, machine.isa)
    space = Space.of((count,), {"dst": dst.reshaped((count,))})
    loops = [Loop(0, _TILE, "cols", lanes)]
    return machine.launch(Count(Access(dst.md.dtype), lanes), space, loops, {}, count / 8)
