"""The data folder: a format version, and files named by id that are written atomically."""

import errno
import fcntl
import glob
import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from primd.engine.stores import check_room, not_stored
from primd.schemas.errors import NotFound, StoreFull

FORMAT = 1
_ID = re.compile(r"[0-9a-f]{32}")
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_ABANDONED_SECONDS = 3600  # a younger partial file may be another server's, still being written


class DataFolder:
    def __init__(self, root: Path, max_bytes: int) -> None:
        self.root, self._max_bytes = root, max_bytes
        self._partial = root / "partial"
        self._used, self._measured_at = 0, 0.0
        self._ensure_layout()
        marker = root / "format.json"
        try:
            found = json.loads(marker.read_bytes())["format"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f'{marker} is damaged; it should hold {{"format": {FORMAT}}}'
            ) from None
        if found != FORMAT:
            raise ValueError(
                f"{root} has data format {found}, and this release reads {FORMAT}; upgrade primd"
            )
        for path in self._partial.iterdir():
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against other threads and other servers, while a binding is made or a tensor deleted."""
        self._ensure_layout()
        descriptor = os.open(self.root / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child's copy would keep it
            os.close(descriptor)

    def reserve(self, size: int) -> None:
        # Other servers write and delete too, so the running count is renewed now and then.
        if time.monotonic() - self._measured_at > 10 or self._used + size > self._max_bytes:
            self._used, self._measured_at = self._measure(), time.monotonic()
        check_room(self._used, size, self._max_bytes)
        self._used += size

    def write(self, path: Path, pieces: Iterable[bytes | memoryview]) -> None:
        """Returns once the file would survive a power cut."""
        self._ensure_layout()
        self._write(path, pieces)

    def _ensure_layout(self) -> None:
        """Creates the marker and the folder for partial files, if either is missing."""
        marker = self.root / "format.json"
        if not (self._partial.is_dir() and marker.exists()):
            with _refusing_when_full():
                self._partial.mkdir(parents=True, exist_ok=True)
            if not marker.exists():
                self._write(marker, [json.dumps({"format": FORMAT}).encode()])

    def _write(self, path: Path, pieces: Iterable[bytes | memoryview]) -> None:
        with _refusing_when_full():
            descriptor, temporary = tempfile.mkstemp(dir=self._partial)
            try:
                with open(descriptor, "wb") as stream:
                    stream.writelines(pieces)
                    stream.flush()
                    os.fchmod(descriptor, 0o644)
                    os.fsync(descriptor)
                path.parent.mkdir(exist_ok=True)
                os.replace(temporary, path)
            finally:
                Path(temporary).unlink(missing_ok=True)
            sync_folder(path.parent)

    def _measure(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.root):
            for name in names:
                with suppress(FileNotFoundError):
                    total += os.stat(os.path.join(folder, name)).st_size
        return total


class Directory:
    """The files of one kind in a data folder."""

    def __init__(self, folder: DataFolder, noun: str, suffix: str) -> None:
        self._noun, self._suffix = noun, suffix
        self._path = str(folder.root / f"{noun}s")
        os.makedirs(self._path, exist_ok=True)

    def path(self, id: str) -> str:
        if not _ID.fullmatch(id):  # so an id is never a path
            raise self.unknown(id)
        return f"{self._path}/{id}{self._suffix}"

    def stat(self, id: str) -> os.stat_result:
        try:
            return os.stat(self.path(id))
        except FileNotFoundError:
            raise self.unknown(id) from None

    def ids(self) -> list[str]:
        stems = (name.removesuffix(self._suffix) for name in glob.iglob("*", root_dir=self._path))
        return sorted(filter(_ID.fullmatch, stems))

    def delete(self, id: str) -> None:
        try:
            os.unlink(self.path(id))
        except FileNotFoundError:
            raise self.unknown(id) from None
        sync_folder(Path(self._path))

    def unknown(self, id: str) -> NotFound:
        return not_stored(self._noun, id)


@contextmanager
def _refusing_when_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        advice = "check its owner" if error.errno == errno.EACCES else "free some space"
        raise StoreFull(f"the data folder cannot be written ({error.strerror}); {advice}") from None


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
