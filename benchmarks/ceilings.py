"""How fast the machine can read memory, on the engine's threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import I32
from primd.engine.cpu.runtime.launch import Loop
from primd.engine.engine import Engine
from primd.engine.layout.buffers import Argument
from primd.engine.layout.dtypes import CACHE_LINE, DType, aligned_empty
from primd.engine.layout.space import Operand, Space
from primd.engine.workbench.ceilings import program_of

_PREFETCH_BYTES = 4096


@dataclass(frozen=True)
class _Read:
    streams: int  # that go through a tile side by side

    def emit(self, k: KernelCode) -> None:
        vector, part = I32.times(CACHE_LINE // 4), k.count("bytes") // self.streams
        total = k.variable(k.constant(0, vector))
        with k.loop(part, step=CACHE_LINE) as at:
            for stream in range(self.streams):
                line = k.pointer("src") + part * stream + at
                (line + _PREFETCH_BYTES).prefetch()
                total.value |= line.load(vector)
        k.scratch.store(total.value)


def plain_reads(engine: Engine, nbytes: int) -> list[Callable[[], None]]:
    """A few ways to read so many bytes, since the fastest depends on the CPU."""
    space = Space((nbytes,), {"src": Operand(Argument("src"), DType.u8, 0, (1,))})
    array, loops = aligned_empty((nbytes,), "u1"), [Loop(0, 1 << 20, "bytes")]
    array[:] = 1
    launches = (
        engine.machine.launch(_Read(n), space, loops, {}, nbytes, CACHE_LINE) for n in (1, 2, 4, 8)
    )
    return [partial(program_of(engine, launch, ["src"]).run, [array]) for launch in launches]
