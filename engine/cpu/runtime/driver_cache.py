"""Compiles the driver, through a folder of compiled code that may be absent, damaged or shared."""

import hashlib
import logging
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock

from primd.engine.cpu.jit import intrinsics, kernel
from primd.engine.cpu.jit.isa import host_isas
from primd.engine.cpu.runtime import driver

_log = logging.getLogger("primd")
_lock = threading.Lock()
_ENTRIES: tuple[tuple[Any, int], ...] = ((driver.run, 7), (driver.serve, 2))
_CHECKSUM = "checksum"


def load_driver(cache_dir: Path | None) -> None:
    with _lock:
        if all(entry.signatures for entry, _ in _ENTRIES):
            return
        if cache_dir is not None:
            try:
                _compile_through(cache_dir / f"driver-{_fingerprint()}")
            except Exception as error:  # Numba raises many kinds, and none may stop a start
                _log.warning("compiling without the cache in %s: %s", cache_dir, error)
                for entry, _ in _ENTRIES:
                    entry._cache.disable()
        _compile()
        for entry, _ in _ENTRIES:
            entry.disable_compile()


def _compile() -> None:
    for entry, arity in _ENTRIES:
        entry.compile((numba.int64,) * arity)


def _compile_through(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock"), timeout=60):  # two writers would cross files
        recorded = folder / _CHECKSUM
        if not recorded.is_file() or recorded.read_bytes() != _checksum(folder):
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        numba.config.CACHE_DIR = str(folder)
        for entry, _ in _ENTRIES:
            entry.enable_caching()
        _compile()
        recorded.write_bytes(_checksum(folder))


def _checksum(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.nb[ci]")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest().encode()


def _fingerprint() -> str:
    """Numba notices a change to the driver's own file, but not to the files that it draws on."""
    digest = hashlib.sha256(f"{sys.version}{numba.__version__}{host_isas()[0]}".encode())
    for module in (driver, intrinsics, kernel):
        digest.update(Path(str(module.__file__)).read_bytes())
    return digest.hexdigest()[:16]
