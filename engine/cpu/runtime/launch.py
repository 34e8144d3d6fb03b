"""Binds a kernel to a tiled iteration space, in the form that the driver reads."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.kernel import MAX_NAMED_AXES, OPERANDS_AT, Param, Recipe, kernel_for
from primd.engine.cpu.runtime.budget import LAUNCH_BYTES, PlanBudget
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.layout.buffers import Buffer
from primd.engine.layout.dtypes import CACHE_LINE, ceil_div, round_up
from primd.engine.layout.space import Space

_WORTH_SHARING_NS = 5_000
_FOREVER_NS = 1e18
_CLAIM_NS = 1_500  # work taken at once, so that taking it is a small part


class Loop(NamedTuple):
    """Walks `axis` in tiles of `step`. A last tile shorter than `least` joins the one before."""

    axis: int
    step: int = 1
    name: str = ""
    least: int = 1
    by_tile: str = ""  # an operand whose stride counts tiles, not elements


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
    ) -> Launch:
        """`loops` go outermost first; axes that they leave out are walked around them."""
        self.budget.spend(LAUNCH_BYTES, "its launches")
        nanoseconds = min(nanoseconds, _FOREVER_NS)
        kernel = kernel_for(recipe, self.isa)
        operands = [space.operands[name] for name in kernel.operands]
        listed = {loop.axis for loop in loops}
        around = [Loop(a) for a, n in enumerate(space.extents) if a not in listed and n != 1]
        tail: list[int] = []
        tiles = 1
        for axis, step, name, least, by_tile in reversed([*around, *loops]):
            extent = space.extents[axis]
            count = ceil_div(extent, step) - (extent > step and 0 < extent % step < least)
            tiles *= count
            tail += [extent, step, count, 16 * kernel.axes.get(name, MAX_NAMED_AXES)]
            for operand, op in zip(kernel.operands, operands, strict=True):
                elements = op.strides[axis] * (1 if operand == by_tile else step)
                tail.append(elements * op.dtype.size if count > 1 else 0)
        axes = {loop.name: loop.axis for loop in loops}
        tail += [_word(param, space, axes, params) for param in kernel.params]
        frame_bytes = round_up(8 * (OPERANDS_AT + len(operands)), CACHE_LINE)
        head = (
            *(kernel.code.address, tiles, self._grain(tiles, nanoseconds), int(nanoseconds)),
            *(len(around) + len(loops), len(operands), frame_bytes),
        )
        buffers = tuple(op.buffer for op in operands)
        buffers = self._buffers.setdefault(buffers, buffers)
        offsets = tuple(op.offset * op.dtype.size for op in operands)
        return Launch(
            kernel, head, buffers, offsets, tuple(tail), frame_bytes + scratch, nanoseconds
        )

    def _grain(self, tiles: int, nanoseconds: float) -> int:
        """How many tiles a thread takes at once; 0 keeps the launch on the calling thread."""
        if self.threads == 1 or tiles < 2 or nanoseconds < _WORTH_SHARING_NS:
            return 0
        return min(math.ceil(tiles * _CLAIM_NS / nanoseconds), ceil_div(tiles, self.threads))


def even_step(extent: int, most: int, multiple: int = 1) -> int:
    """A step of about `most` or less that cuts `extent` into tiles of nearly one size."""
    tiles = ceil_div(extent, max(most, multiple))
    return round_up(ceil_div(extent, tiles), multiple)


def _word(
    param: Param, space: Space, axes: dict[str, int], params: Mapping[str, int | float]
) -> int:
    if isinstance(param, tuple):
        operand = space.operands[param[0]]
        return operand.strides[axes[param[1]]] * operand.dtype.size
    value = params[param]
    return value if isinstance(value, int) else int.from_bytes(struct.pack("<f", value), "little")
