"""What the machine can do at best, on the engine's threads: bare copies and FMAs."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import F32, fma
from primd.engine.cpu.runtime.launch import Loop
from primd.engine.cpu.runtime.plan import Launch, Plan
from primd.engine.cpu.runtime.program import Program
from primd.engine.engine import Engine
from primd.engine.layout.buffers import Argument
from primd.engine.layout.dtypes import DType, aligned_empty, ceil_div
from primd.engine.layout.space import Operand, Space

_CHAINS = 12


@dataclass(frozen=True)
class _Copy:
    def emit(self, k: KernelCode) -> None:
        k.call(k.param("memcpy"), k.pointer("dst"), k.pointer("src"), k.count("bytes"))


@dataclass(frozen=True)
class _Fmas:
    def emit(self, k: KernelCode) -> None:
        vector = F32.times(k.isa.lanes)
        factor = k.scalar("factor").splat(vector.lanes)
        totals = [k.variable(k.constant(i, vector)) for i in range(_CHAINS)]
        with k.loop(k.count("steps")):
            for total in totals:
                total.value = fma(factor, factor, total.value)
        for i, total in enumerate(totals):
            (k.scratch + 64 * i).store(total.value)


def program_of(engine: Engine, launch: Launch, names: list[str]) -> Program:
    return Program(Plan(launches=[launch]), names, engine.pool)


def plain_copy(engine: Engine, nbytes: int) -> Callable[[], None]:
    names = ["src", "dst"]
    space = Space((nbytes,), {name: Operand(Argument(name), DType.u8, 0, (1,)) for name in names})
    memcpy = ctypes.cast(ctypes.CDLL(None).memcpy, ctypes.c_void_p).value or 0
    launch = engine.machine.launch(
        _Copy(), space, [Loop(0, 1 << 16, "bytes")], {"memcpy": memcpy}, nbytes
    )
    arrays = [aligned_empty((nbytes,), "u1") for _ in names]
    arrays[0][:] = 1
    return partial(program_of(engine, launch, names).run, arrays)


def fma_loop(engine: Engine, operations: int) -> Callable[[], None]:
    steps = ceil_div(operations, 2 * _CHAINS * engine.machine.isa.lanes)
    loops = [Loop(0, 2000, "steps")]
    launch = engine.machine.launch(
        _Fmas(), Space((steps,), {}), loops, {"factor": 0.5}, steps, 1024
    )
    return partial(program_of(engine, launch, []).run, [])
