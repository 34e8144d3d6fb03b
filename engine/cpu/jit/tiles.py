"""AMX's eight tile registers, each of up to 16 rows of 64 bytes."""

from collections.abc import Sequence

from primd.engine.cpu.jit.function import Function
from primd.engine.cpu.jit.values import I8, I16, I32, Value

TILES, TILE_ROWS, ROW_BYTES = 8, 16, 64
_ROW = I32.times(ROW_BYTES // 4)
# Of the 64 bytes that `ldtilecfg` reads. The first is the palette, and all others are 0.
_ROW_BYTES_AT, _ROWS_AT = 16, 48


class Tiles:
    def __init__(self, f: Function, rows: Sequence[Value]) -> None:
        """Gives each tile its `rows`. That takes 200 cycles, so it is skipped if they are set."""
        self._f = f
        wanted, current = f.stack(ROW_BYTES), f.stack(ROW_BYTES)
        self._call("sttilecfg", current)
        wanted.store(f.constant(0, _ROW))
        wanted.store(f.constant(1, I8))
        (wanted + _ROW_BYTES_AT).store(f.constant(ROW_BYTES, I16.times(TILES)))
        for tile, count in enumerate(rows):
            (wanted + (_ROWS_AT + tile)).store(count.to(I8))
        with f.when(wanted.load(_ROW).differs(current.load(_ROW)).any()):
            self._call("ldtilecfg", wanted)

    def zero(self, tile: int) -> None:
        self._call("tilezero", tile)

    def load(self, tile: int, start: Value, pitch: Value, *, once: bool = False) -> None:
        """What is read `once` is the first to leave L1."""
        self._call("tileloaddt164" if once else "tileloadd64", tile, start, pitch)

    def store(self, tile: int, start: Value, pitch: Value) -> None:
        self._call("tilestored64", tile, start, pitch)

    def multiply(self, sums: int, a: int, b: int) -> None:
        """Adds u8 `a` times s8 `b`, in which four bytes side by side are of one column."""
        self._call("tdpbusd", sums, a, b)

    def _call(self, name: str, *arguments: Value | int) -> None:
        values = [x if isinstance(x, Value) else self._f.constant(x, I8) for x in arguments]
        self._f.intrinsic(f"llvm.x86.{name}", None, *values)


class EmulatedTiles(Tiles):
    """Tiles on the stack, so that any CPU can test the code around them."""

    def __init__(self, f: Function, rows: Sequence[Value]) -> None:
        self._f, self._rows = f, rows
        self._tiles = [f.stack(TILE_ROWS * ROW_BYTES) for _ in rows]

    def zero(self, tile: int) -> None:
        with self._f.loop(self._rows[tile]) as i:
            self._row(tile, i).store(self._f.constant(0, _ROW))

    def load(self, tile: int, start: Value, pitch: Value, *, once: bool = False) -> None:
        with self._f.loop(self._rows[tile]) as i:
            self._row(tile, i).store((start + pitch * i).load(_ROW))

    def store(self, tile: int, start: Value, pitch: Value) -> None:
        with self._f.loop(self._rows[tile]) as i:
            (start + pitch * i).store(self._row(tile, i).load(_ROW))

    def multiply(self, sums: int, a: int, b: int) -> None:
        with self._f.loop(self._rows[sums]) as i, self._f.loop(self._rows[b]) as step:
            four, columns = (self._row(a, i) + 4 * step).load(I32), self._row(b, step).load(_ROW)
            total = self._row(sums, i).load(_ROW)
            for byte in range(4):
                total += (columns >> 8 * byte).to(I8).to(I32) * ((four >> 8 * byte) & 255)
            self._row(sums, i).store(total)

    def _row(self, tile: int, index: Value) -> Value:
        return self._tiles[tile] + ROW_BYTES * index
