"""Iteration spaces: boxes in which every operand is plainly strided, whatever its layout."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primd.engine.cancellation import checkpoint
from primd.engine.layout.buffers import Buffer, Tensor
from primd.engine.layout.dtypes import Dims, DType
from primd.engine.layout.memory import Memory
from primd.schemas.errors import Unsupported

MAX_BOXES = 4096


class Operand(NamedTuple):
    buffer: Buffer
    dtype: DType
    offset: int  # in elements, as are the strides
    strides: Dims

    def restrided(self, strides: Dims) -> "Operand":
        return Operand(self.buffer, self.dtype, self.offset, strides)


@dataclass(frozen=True)
class Space:
    extents: Dims
    operands: dict[str, Operand]

    @staticmethod
    def of(dims: Dims, tensors: dict[str, Tensor]) -> "Space":
        """For tensors without blocks, each of which broadcasts to `dims`."""
        operands = {
            name: Operand(t.buffer, t.md.dtype, t.md.start, t.md.strides)
            for name, t in tensors.items()
        }
        return Space(dims, operands)

    @property
    def count(self) -> int:
        return math.prod(self.extents)

    def stride(self, name: str, axis: int) -> int:
        return self.operands[name].strides[axis]

    def merged(self, groups: Sequence[Sequence[int]]) -> "Space":
        """Merges each group of axes, from `mergeable_axes`, into one. An empty one has size 1."""
        extents = tuple([math.prod([self.extents[a] for a in group]) for group in groups])
        operands = {
            name: op.restrided(tuple([op.strides[g[-1]] if g else 0 for g in groups]))
            for name, op in self.operands.items()
        }
        return Space(extents, operands)

    def mergeable_axes(
        self, axes: Iterable[int], ignoring: Collection[str] = ()
    ) -> list[list[int]]:
        """`axes`, outermost first, in groups that every operand crosses with a single stride."""
        operands = [op for name, op in self.operands.items() if name not in ignoring]
        groups: list[list[int]] = []
        for axis in (a for a in axes if self.extents[a] != 1):
            extent = self.extents[axis]
            if groups and all(
                op.strides[groups[-1][-1]] == op.strides[axis] * extent for op in operands
            ):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        return groups

    def in_memory_order(self, name: str, axes: Iterable[int] | None = None) -> list[int]:
        axes = range(len(self.extents)) if axes is None else axes
        return sorted(axes, key=lambda axis: -self.stride(name, axis))

    def with_innermost(self, axis: int, leader: str) -> "Space":
        """`axis` goes last. Before it is at least one more, in the order of `leader`'s memory."""
        others = self.in_memory_order(leader, (a for a in range(len(self.extents)) if a != axis))
        return self.merged([*(self.mergeable_axes(others) or [[]]), [axis]])

    def collapsed(self, leader: str, rank: int = 1) -> "Space":
        """As few axes as can be, but at least `rank`, in the order of `leader`'s memory."""
        groups = self.mergeable_axes(self.in_memory_order(leader))
        return self.merged([[] for _ in range(rank - len(groups))] + groups)


class _Piece(NamedTuple):
    """The indices `start + sum(i * step)` along one dim, for each i below its count.

    In blocks of 8, the indices 0 to 19 are two pieces: 0 + 8i + j, and 16 + j for j below 4.
    """

    start: int
    loops: tuple[tuple[int, int], ...]  # (count, step)


def boxes(dims: Dims, tensors: dict[str, Tensor]) -> Iterator[Space]:
    """Cuts `dims` wherever a block of any tensor would break a stride."""
    if 0 in dims:
        return
    mds = [t.md for t in tensors.values()]
    if not any(md.is_blocked for md in mds):
        yield Space.of(dims, tensors)
        return
    for choice in itertools.product(*_pieces_by_dim(dims, mds)):
        yield _box(choice, tensors)


def count_boxes(dims: Dims, mds: list[Memory]) -> int:
    return math.prod(map(len, _pieces_by_dim(dims, mds)))


def _pieces_by_dim(dims: Dims, mds: list[Memory]) -> list[list[_Piece]]:
    checkpoint()
    pieces = [_pieces(0, n, _block_ends(mds, dim)) for dim, n in enumerate(dims)]
    _require_few(math.prod(map(len, pieces)))
    return pieces


def _block_ends(mds: list[Memory], dim: int) -> set[tuple[int, int]]:
    """(unit, phase): some block ends wherever index + phase is a multiple of unit."""
    return {
        (unit, md.origin[dim] % unit)
        for md in mds
        for unit, _ in md.levels[dim]
        if unit > 1 and md.dims[dim] != 1
    }


def _pieces(start: int, stop: int, block_ends: set[tuple[int, int]]) -> list[_Piece]:
    inside = {(u, p) for u, p in block_ends if (start + p) // u != (stop - 1 + p) // u}
    if not inside:
        return [_Piece(start, ((stop - start, 1),))] if stop > start else []
    unit, phase = max(inside)
    first = start + -(start + phase) % unit
    period = math.lcm(*(u for u, _ in inside))
    repeats = (stop - first) // period
    if repeats > 1:  # every layout repeats itself after one period
        body = _pieces(first, first + period, inside)
        pieces = [_Piece(piece.start, ((repeats, period), *piece.loops)) for piece in body]
        spans = [(start, first), (first + repeats * period, stop)]
    else:
        _require_few((stop - first) // unit)
        pieces, spans = [], list(itertools.pairwise([start, *range(first, stop, unit), stop]))
    for low, high in spans:
        pieces += _pieces(low, high, inside) if high > low else []
        _require_few(len(pieces))
    return pieces


def _box(pieces: tuple[_Piece, ...], tensors: dict[str, Tensor]) -> Space:
    def operand(tensor: Tensor) -> Operand:
        md = tensor.md
        corner = [md.offset_along(dim, piece.start) for dim, piece in enumerate(pieces)]
        strides = tuple(
            md.offset_along(dim, piece.start + step) - corner[dim] if count > 1 else 0
            for dim, piece in enumerate(pieces)
            for count, step in piece.loops
        )
        return Operand(tensor.buffer, md.dtype, md.offset + sum(corner), strides)

    extents = tuple(count for piece in pieces for count, _ in piece.loops)
    return Space(extents, {name: operand(tensor) for name, tensor in tensors.items()})


def _require_few(count: int) -> None:
    if count > MAX_BOXES:
        raise Unsupported(
            f"the blocks cut this tensor into over {MAX_BOXES} uneven pieces; "
            "use fewer blocks, or dims that they divide"
        )
