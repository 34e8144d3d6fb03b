"""The data folder: a format version, and files named by id that are written atomically."""

import errno
import fcntl
import glob
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from primd.engine.cancellation import checkpoint
from primd.engine.stores import check_room, not_stored
from primd.schemas.errors import NotFound, StoreFull
from primd.schemas.names import ID

FORMAT = 1
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_POLL_SECONDS = 0.002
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
    def locked(self, name: str = "lock") -> Iterator[None]:
        """Against other threads and other servers. The usual lock is for binding and deleting."""
        self._ensure_layout()
        with _refusing_when_full():
            descriptor = os.open(self.root / name, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            while not _took_lock(descriptor):
                checkpoint()
                time.sleep(_POLL_SECONDS)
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
                if not path.parent.is_dir():
                    path.parent.mkdir(exist_ok=True)
                    _sync_folder(self.root)
                os.replace(temporary, path)
            finally:
                Path(temporary).unlink(missing_ok=True)
            _sync_folder(path.parent)

    def _measure(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.root):
            for name in names:
                with suppress(FileNotFoundError):
                    total += os.stat(os.path.join(folder, name)).st_size
        return total


class Directory:
    """The files of one kind in a data folder. Their folder is made when the first is written."""

    def __init__(
        self,
        folder: DataFolder,
        noun: str,
        suffix: str,
        is_id: Callable[[str], object] = ID.fullmatch,
        unknown: Callable[[str], NotFound] | None = None,
    ) -> None:
        self._folder, self._suffix, self._is_id = folder, suffix, is_id
        self._path = str(folder.root / f"{noun}s")
        self.unknown = unknown or partial(not_stored, noun)

    def path(self, id: str) -> str:
        if not self._is_id(id):  # so an id is never a path
            raise self.unknown(id)
        return f"{self._path}/{id}{self._suffix}"

    def stat(self, id: str) -> os.stat_result:
        try:
            return os.stat(self.path(id))
        except FileNotFoundError:
            raise self.unknown(id) from None

    def require(self, id: str) -> None:
        self.stat(id)

    def ids(self) -> list[str]:
        names = glob.iglob(f"*{self._suffix}", root_dir=self._path)
        return sorted(filter(self._is_id, (name.removesuffix(self._suffix) for name in names)))

    def read(self, id: str) -> bytes:
        try:
            with open(self.path(id), "rb", buffering=0) as stream:
                return stream.readall()
        except FileNotFoundError:
            raise self.unknown(id) from None

    def write(self, id: str, content: bytes) -> None:
        with suppress(NotFound):
            if len(content) <= self.stat(id).st_size:  # so that a full store can still shrink
                return self._folder.write(Path(self.path(id)), [content])
        self._folder.reserve(len(content))
        self._folder.write(Path(self.path(id)), [content])

    def delete(self, id: str) -> None:
        try:
            os.unlink(self.path(id))
        except FileNotFoundError:
            raise self.unknown(id) from None
        _sync_folder(Path(self._path))


def _took_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def _refusing_when_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        advice = "check its owner" if error.errno == errno.EACCES else "free some space"
        raise StoreFull(f"the data folder cannot be written ({error.strerror}); {advice}") from None


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
