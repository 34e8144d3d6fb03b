"""Binds a kernel to a tiled iteration space, in the form that the driver reads."""

import math
import operator
import struct
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from primd.engine.cpu.abi import WORD, Frame, LaunchHeader, LoopHeader
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.kernel import Kernel, Recipe, kernel_for
from primd.engine.cpu.jit.values import F32
from primd.engine.cpu.runtime.budget import LAUNCH_BYTES, PlanBudget
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Buffer
from primd.engine.layout.dtypes import ceil_div, round_up
from primd.engine.layout.space import Space

_WORTH_SHARING_NS = 5_000
_FOREVER_NS = 1e18
_CLAIM_NS = 1_500  # of work that a thread takes at once, so that the atomic add costs little
_F32, _F32_BITS, _WORD = struct.Struct("<f"), struct.Struct("<I"), struct.Struct("=q")


class Loop(NamedTuple):
    """Walks `axis` in tiles of `step`. A last tile shorter than `min_tile` joins the one before.

    For example, 130 elements with a step of 64 and a min_tile of 16 are tiles of 64 and 66.
    """

    axis: int
    step: int = 1
    name: str = ""  # by which the kernel asks for the tile's start and count
    min_tile: int = 1
    by_tile: str = ""  # an operand that has one element for each tile, such as partial sums


@dataclass(frozen=True)
class Machine:
    """What a planner makes launches for."""

    isa: Isa
    threads: int
    budget: PlanBudget  # of the plan that is being made
    _buffers: dict[tuple[Buffer, ...], tuple[Buffer, ...]] = field(default_factory=dict, init=False)

    def launch(
        self,
        recipe: Recipe,
        space: Space,
        loops: Sequence[Loop],
        params: Mapping[str, int | float],
        nanoseconds: float,
        scratch: int = 0,
        streamed: str = "",
    ) -> Launch:
        """Compiles `recipe` if need be, and lays its launch out as `abi.LaunchHeader` says.

        `loops` go outermost first. An axis that they leave out gets an outer loop with a step of 1.
        `nanoseconds` estimates the work on one core, and `scratch` is the bytes for each thread.
        The kernel is told where its thread will next read the operand `streamed`.
        """
        self.budget.spend(LAUNCH_BYTES, "its launches")
        nanoseconds = min(nanoseconds, _FOREVER_NS)
        kernel = kernel_for(recipe, self.isa)
        operands = [space.operands[name] for name in kernel.operands]
        listed = {loop.axis for loop in loops}
        outer = [Loop(a) for a, n in enumerate(space.extents) if a not in listed and n != 1]
        words = [op.offset * op.dtype.size for op in operands]
        tiles = 1
        for axis, step, name, min_tile, by_tile in reversed([*outer, *loops]):
            extent = space.extents[axis]
            count = tile_count(extent, step, min_tile)
            tiles *= count
            range_at = kernel.ranges.get(name, Frame.unnamed_range)
            words += LoopHeader.of(extent=extent, step=step, tiles=count, range_at=range_at)
            if count == 1:
                words += [0] * len(operands)
                continue
            for operand, op in zip(kernel.operands, operands, strict=True):
                elements = op.strides[axis] * (1 if operand == by_tile else step)
                words.append(elements * op.dtype.size)
        words += _param_words(kernel, space, {loop.name: loop.axis for loop in loops}, params)
        header = LaunchHeader.of(
            kernel=kernel.code.address,
            tiles=tiles,
            tiles_per_claim=self._tiles_per_claim(tiles, nanoseconds),
            nanoseconds=int(nanoseconds),
            operand_count=len(operands),
            loop_count=len(outer) + len(loops),
            frame_bytes=kernel.frame_bytes,
            bindings_at=LaunchHeader.nbytes + WORD * len(words),
            advances_at=0,
            turns=1,
            loop_length=1,
            streamed=kernel.operands.index(streamed) if streamed else -1,
        )
        buffers = tuple([op.buffer for op in operands])
        buffers = self._buffers.setdefault(buffers, buffers)
        thread_bytes = kernel.frame_bytes + scratch
        return Launch(kernel, encoded([*header, *words]), buffers, thread_bytes, nanoseconds)

    def _tiles_per_claim(self, tiles: int, nanoseconds: float) -> int:
        """How many tiles a thread takes at once; 0 keeps the launch on the calling thread."""
        if self.threads == 1 or tiles < 2 or nanoseconds < _WORTH_SHARING_NS:
            return 0
        return min(math.ceil(tiles * _CLAIM_NS / nanoseconds), ceil_div(tiles, self.threads))


def repeated(
    launches: Sequence[Launch], turns: int, advances: Mapping[Buffer, int]
) -> list[Launch]:
    """A loop of launches. At each turn, they find each buffer of `advances` so many bytes on."""
    loop: list[Launch] = []
    for launch in launches:
        words = array("q", launch.words)
        header = LaunchHeader.of(*words[: len(LaunchHeader.fields)])
        header = header._replace(
            advances_at=header.bindings_at,
            bindings_at=header.bindings_at + WORD * len(launch.buffers),
            turns=turns,
            loop_length=1 if loop else len(launches),
        )
        steps = [advances.get(buffer, 0) for buffer in launch.buffers]
        new = encoded([*header, *words[len(header) :], *steps])
        loop.append(launch._replace(words=new, nanoseconds=turns * launch.nanoseconds))
    return loop


def loop_length(launch: Launch) -> int:
    return int(_WORD.unpack_from(launch.words, LaunchHeader.loop_length)[0])


def even_step(extent: int, most: int, multiple: int = 1) -> int:
    """A step of about `most` or less that cuts `extent` into tiles of nearly one size."""
    tiles = ceil_div(extent, max(most, multiple))
    return round_up(ceil_div(extent, tiles), multiple)


def tile_count(extent: int, step: int, min_tile: int = 1) -> int:
    """A last tile shorter than `min_tile` joins the one before."""
    full, rest = divmod(extent, step)
    return full + 1 if rest and (rest >= min_tile or not full) else full


def encoded(words: Sequence[int]) -> bytes:
    try:
        return array("q", words).tobytes()
    except OverflowError:
        # A stride that no loop steps by may pass 64 bits. Addresses wrap, so wrapping is exact.
        return array("Q", [operator.index(word) % 2**64 for word in words]).tobytes()


def _param_words(
    kernel: Kernel, space: Space, axes: dict[str, int], params: Mapping[str, Any]
) -> list[int]:
    """Encodes each param as the type that the kernel reads, whatever Python's type is."""
    words = []
    for param, type_ in kernel.params.items():
        if isinstance(param, tuple):
            operand = space.operands[param[0]]
            words.append(operand.strides[axes[param[1]]] * operand.dtype.size)
            continue
        value = params[param]
        try:
            if type_ == F32:
                words += _F32_BITS.unpack(_F32.pack(value))
            else:
                words.append(operator.index(value))
        except (TypeError, struct.error):
            raise TypeError(f"{kernel.name} reads {param!r} as {type_}, not {value!r}") from None
    return words
