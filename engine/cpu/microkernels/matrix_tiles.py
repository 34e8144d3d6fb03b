"""The microkernel for AMX: 2 x 2 tiles of sums, which take 16 steps along K at a time.

A tile's rows lie at one pitch, and a strip's need not. So a call first lists the chunks of its
pass. Each is read where it lies if it can be, and otherwise from a copy on the stack.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from primd.engine.cpu.abi import WORD, Address, Record
from primd.engine.cpu.jit.isa import Isa
from primd.engine.cpu.jit.tiles import ROW_BYTES, TILE_ROWS, EmulatedTiles, Tiles
from primd.engine.cpu.jit.values import I32, I64, PTR, Value, at_least, at_most, lane_indices, where
from primd.engine.cpu.microkernels.microkernel import Microkernel, Strip
from primd.engine.cpu.microkernels.outer_product import OuterProducts, in_panels
from primd.engine.cpu.microkernels.products import A_STEP_BYTES, ACCUMULATOR_BYTES
from primd.engine.layout.dtypes import CACHE_LINE

CHUNK_STEPS = ROW_BYTES // A_STEP_BYTES
_TILE_COLUMNS = ROW_BYTES // ACCUMULATOR_BYTES
# These go in vectors. They wait only for B, and a compensation's one row may take just a tap of it.
_FEW_ROWS = 2
_SUMS, _A, _B = ((0, 1), (2, 3)), (4, 5), (6, 7)  # the numbers of the tiles


def matrix_tiles() -> Microkernel:
    """For u8 by s8. A panel must have a chunk's steps or more."""
    return Microkernel(
        "amx",
        mr=2 * TILE_ROWS,
        nr=2 * _TILE_COLUMNS,
        kc=256,
        unroll=4,
        emit=_emit,
        pack=in_panels,
        heights=(*range(1, _FEW_ROWS + 1), TILE_ROWS, 2 * TILE_ROWS),
        steps_at_once=CHUNK_STEPS,
    )


def _emit(microkernel: Microkernel, isa: Isa, height: int) -> Strip:
    return (OuterProducts if height <= _FEW_ROWS else _MatrixTiles)(microkernel, isa, height)


class _Chunk(Record):
    """What a tile of A and the tiles of B read for 16 steps."""

    a: Address
    a_pitch: int
    b_offset: int


class _Window(NamedTuple):
    """16 steps that lie within the panel. A has only those from `first` to `stop` of them."""

    a_offset: Value
    b_offset: Value
    first: Value
    stop: Value


class _MatrixTiles(Strip):
    def __init__(self, microkernel: Microkernel, isa: Isa, height: int) -> None:
        super().__init__(microkernel, isa, height)
        given = self.given
        rows = [at_most(given.rows, TILE_ROWS), at_least(given.rows - TILE_ROWS, 1)]
        of_sums = [count for count in rows for _ in _B]
        tiles = EmulatedTiles if isa.is_emulated else Tiles
        self._tiles = tiles(self, [*of_sums, *rows, *[self.integer(CHUNK_STEPS)] * len(_B)])
        self._lists_bytes = self.variable(0)
        self._lists = [
            self._list_chunks(given.a_rows + WORD * top, count)
            for top, count in zip(range(0, height, TILE_ROWS), rows, strict=False)
        ]
        self.start_prefetching()
        with self.loop(given.panels) as panel:
            self._panel(panel)

    def _list_chunks(self, addresses: Value, rows: Value) -> Value:
        """Of the tile of A whose rows have these `addresses`."""
        most = self.microkernel.kc // CHUNK_STEPS
        chunks, copies = self.stack(most * _Chunk.nbytes), self.stack(most * TILE_ROWS * ROW_BYTES)
        addresses, origin, pitch, is_even = self._rows(addresses, rows)
        count, lane = self.variable(0), lane_indices(self, CHUNK_STEPS)
        with self._windows() as (a_offset, b_offset, first, stop):
            start, copy = origin + a_offset, copies + count.value * (TILE_ROWS * ROW_BYTES)
            is_aligned = ((start | pitch) % CACHE_LINE).equals(0)
            in_place = is_even & is_aligned & (stop - first).equals(CHUNK_STEPS)
            with self.when(in_place.equals(0)):
                wanted = (lane >= first.to(I32)) & (lane < stop.to(I32))
                for i in range(TILE_ROWS):
                    row = (addresses + WORD * i).load(PTR) + a_offset
                    (copy + ROW_BYTES * i).store(row.load_where(wanted, I32))
            chunk = chunks + count.value * _Chunk.nbytes
            (chunk + _Chunk.a).store(where(in_place, start, copy.to(I64)))
            (chunk + _Chunk.a_pitch).store(where(in_place, pitch, ROW_BYTES))
            (chunk + _Chunk.b_offset).store(b_offset)
            count.value += 1
        self._lists_bytes.value = count.value * _Chunk.nbytes
        return chunks

    def _rows(self, addresses: Value, rows: Value) -> tuple[Value, Value, Value, Value]:
        """A table of 16 addresses; the first, the pitch to the next, and whether all keep to it."""
        lane, table = lane_indices(self, TILE_ROWS).to(I64), self.stack(TILE_ROWS * WORD)
        is_row = lane < rows
        found = addresses.load_where(is_row, I64)
        origin, pitch = found[0], where(rows > 1, found[1] - found[0], 0)
        table.store(where(is_row, found, origin))
        is_uneven = (is_row & found.differs(lane * pitch + origin)).any()
        return table, origin, pitch, is_uneven.equals(0)

    @contextmanager
    def _windows(self) -> Iterator[_Window]:
        """A segment's last one steps back as far as it can, so that B is never overrun."""
        step_bytes = self.microkernel.b_step_bytes
        with (
            self.segments() as (a_offset, b_offset, depth),
            self.loop(depth, step=CHUNK_STEPS) as k,
        ):
            steps = at_most(depth - k, CHUNK_STEPS)
            back = at_most(CHUNK_STEPS - steps, b_offset // step_bytes + k)
            a_at, b_at = a_offset + (k - back) * A_STEP_BYTES, b_offset + (k - back) * step_bytes
            yield _Window(a_at, b_at, back, back + steps)

    def _panel(self, panel: Value) -> None:
        given, microkernel, tiles = self.given, self.microkernel, self._tiles
        across = range((microkernel.nr - microkernel.skipped_columns) // _TILE_COLUMNS)
        cells = [(i, j) for i in range(len(self._lists)) for j in across]

        def corner(origin: Value, pitch: Value, i: int, j: int) -> Value:
            left = panel * (microkernel.nr * ACCUMULATOR_BYTES) + j * ROW_BYTES
            return origin + pitch * (TILE_ROWS * i) + left

        with self.when(given.addend.to(I64).equals(0)):
            for i, j in cells:
                tiles.zero(_SUMS[i][j])
        with self.when(given.addend.to(I64).differs(0)):
            for i, j in cells:
                addend = corner(given.addend, given.addend_pitch, i, j)
                tiles.load(_SUMS[i][j], addend, given.addend_pitch)
        b, b_pitch = given.b + panel * given.panel_bytes, self.integer(microkernel.b_step_bytes)
        with self.loop(self._lists_bytes.value, step=_Chunk.nbytes) as at:
            b_start = b + (self._lists[0] + at + _Chunk.b_offset).load(I64)
            for i, j in cells:  # each tile is loaded just before its first use
                if j == 0:
                    chunk = self._lists[i] + at
                    tiles.load(
                        _A[i], (chunk + _Chunk.a).load(PTR), (chunk + _Chunk.a_pitch).load(I64)
                    )
                if i == 0:
                    tiles.load(_B[j], b_start + j * ROW_BYTES, b_pitch, once=True)
                tiles.multiply(_SUMS[i][j], _A[i], _B[j])
            self.prefetch(microkernel.b_step_bytes * CHUNK_STEPS // microkernel.unroll)
        for i, j in cells:
            tiles.store(_SUMS[i][j], corner(given.c, given.c_pitch, i, j), given.c_pitch)
