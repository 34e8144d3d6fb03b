"""Checks, while a call runs, that the values of a small s32 tensor are within a bound."""

from dataclasses import dataclass

from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I32, I64
from primd.engine.cpu.runtime.launch import Loop, Machine
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Scratch, Tensor
from primd.engine.layout.dtypes import DType
from primd.engine.layout.memory import Memory
from primd.engine.layout.space import Space

_TILE = 1 << 16


@dataclass(frozen=True)
class Bounded:
    def emit(self, k: KernelCode) -> None:
        with k.loop(k.count("values")) as i:
            value = (k.pointer("values") + DType.s32.size * i).load(I32).to(I64)
            with k.when((value > k.param("bound")) | (value < -k.param("bound"))):
                k.report_fault(value)


def check_bounds(machine: Machine, values: Tensor, bound: int, fault: Scratch) -> Launch:
    count = values.md.count
    space = Space.of(
        (count,), {"values": values, "fault": Tensor(fault, Memory.dense((1,), DType.s32))}
    )
    return machine.launch(Bounded(), space, [Loop(0, _TILE, "values")], {"bound": bound}, count)
