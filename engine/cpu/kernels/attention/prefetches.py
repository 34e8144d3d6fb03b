"""What `ManyQueries` prefetches while it works on one block of keys.

A head's rows are short and far apart, so the CPU's own prefetcher does not follow them.
"""

from primd.engine.cpu.injectors.access import Access, Pattern
from primd.engine.cpu.jit.kernel import KernelCode
from primd.engine.cpu.jit.values import Value, where
from primd.engine.cpu.kernels.attention.blocks import Source
from primd.engine.layout.dtypes import CACHE_LINE, F32_BYTES


class Prefetches:
    """For the block from the key `first`. The next tile is taken to be the next in order."""

    def __init__(self, k: KernelCode, first: Value, stop: Value, block: int) -> None:
        self._k, self._first, self._following = k, first, first + block
        self._is_last_block = self._following >= stop
        self._is_last_tile = k.start("queries") + k.count("queries") >= k.param("all_queries")

    def key_rows(self, source: Source, top: Value, rows: int) -> None:
        """Of the next block of keys or values, which may be the next head's first."""
        if source.is_plain:
            k, name = self._k, source.operand
            pitch = k.stride(name, "keys")
            next_head = where(self._is_last_tile, k.param(f"{name}.next_head"), 0)
            start = where(self._is_last_block, next_head, self._following * pitch) + top * pitch
            with k.loop(k.count(source.along) * F32_BYTES, step=CACHE_LINE) as at:
                for i in range(rows):
                    (k.pointer(name) + start + i * pitch + at).prefetch()

    def query_rows(self, query: Source, dst: Access, first: Value, count: Value) -> None:
        """A strip's rows of the next tile's queries and of this tile's dst."""
        k = self._k
        with k.when(self._is_last_block), k.loop(first + count, start=first) as row:
            if query.is_plain:
                name, pitch = query.operand, k.stride(query.operand, "queries")
                next_head = k.param(f"{name}.next_head") - k.start("queries") * pitch
                start = where(self._is_last_tile, next_head, k.count("queries") * pitch)
                self._fetch(name, start + row * pitch, "depth", F32_BYTES)
            if dst.pattern == Pattern.unit:
                self._fetch("dst", row * k.stride("dst", "queries"), "width", dst.dtype.size)

    def _fetch(self, operand: str, start: Value, along: str, element_bytes: int) -> None:
        k = self._k
        with k.loop(k.count(along) * element_bytes, step=CACHE_LINE) as at:
            (k.pointer(operand) + start + at).prefetch()
