"""Memory for a file of unknown size, which grows without copying and is quick to free."""

import io
import mmap
import sys
from contextlib import suppress

from primd.engine.layout.dtypes import round_up

_MAPPED_FROM = 16 << 20
_CAN_REMAP = sys.platform == "linux"


class Spool:
    """A large file goes in huge pages: freeing a gigabyte of small ones holds the GIL for 0.2 s."""

    def __init__(self) -> None:
        self._small = io.BytesIO()
        self._large: mmap.mmap | None = None

    def write(self, data: bytes | memoryview) -> None:
        if self._large is not None:
            if (end := self._large.tell() + len(data)) > len(self._large):
                self._large.resize(round_up(2 * end, _MAPPED_FROM))  # whole huge pages
            self._large.write(data)
            return
        self._small.write(data)
        if _CAN_REMAP and self._small.tell() >= _MAPPED_FROM:
            self._large = mmap.mmap(-1, 2 * _MAPPED_FROM, mmap.MAP_PRIVATE)
            with suppress(OSError):  # a kernel without them
                self._large.madvise(mmap.MADV_HUGEPAGE)
            written, self._small = self._small.getvalue(), io.BytesIO()
            self.write(written)

    def content(self) -> memoryview:
        """Call it after the last write."""
        if self._large is None:
            return memoryview(self._small.getvalue())
        return memoryview(self._large)[: self._large.tell()]
