"""Checks, while a call runs, that the values of a small s32 tensor are within a bound."""

from dataclasses import dataclass

from engine.core.dtypes import DType
from engine.core.memory import Memory
from engine.core.plan import FAULT_BIAS, Launch, Scratch, Tensor
from engine.core.space import Space
from engine.jit.kernel import KernelCode
from engine.jit.values import I32, I64
from engine.kernels.launch import Loop, Machine

_TILE = 1 << 16


@dataclass(frozen=True)
class Bounded:
    def emit(self, k: KernelCode) -> None:
        with k.loop(k.count("values")) as i:
            value = (k.pointer("values") + 4 * i).load(I32).to(I64)
            with k.when((value > k.param("bound")) | (value < -k.param("bound"))):
                k.pointer("fault").store(value + FAULT_BIAS)


def bounded(machine: Machine, values: Tensor, bound: int, fault: Scratch) -> Launch:
    count = values.md.count
    space = Space.of(
        (count,), {"values": values, "fault": Tensor(fault, Memory.dense((1,), DType.s32))}
    )
    return machine.launch(Bounded(), space, [Loop(0, _TILE, "values")], {"bound": bound}, count)
