"""Compiles the driver, through a folder of compiled code that may be absent, damaged or shared."""

import ast
import hashlib
import inspect
import logging
import shutil
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numba
from filelock import FileLock
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

from primd.engine.cpu.jit.isa import host_isas
from primd.engine.cpu.jit.locks import fork_safe_lock, hold_across_forks
from primd.engine.cpu.runtime import driver

_log = logging.getLogger("primd")
hold_across_forks(global_compiler_lock)  # a child may be the first to load the driver
_lock = fork_safe_lock()
_ENTRIES: tuple[Any, ...] = (driver.run, driver.serve)
_CHECKSUM = "checksum"


def load_driver(cache_dir: Path | None) -> None:
    if inspect.isfunction(driver.run):
        raise RuntimeError("the engine needs Numba's compiler; unset NUMBA_DISABLE_JIT")
    with _lock:
        if all(entry.signatures for entry in _ENTRIES):
            return
        if cache_dir is not None:
            try:
                _compile_through(cache_dir / f"driver-{_fingerprint()}")
            except Exception as error:  # Numba raises many kinds, and none may stop a start
                _log.warning("compiling without the cache in %s: %s", cache_dir, error)
                for entry in _ENTRIES:
                    entry._cache.disable()
        _compile()
        for entry in _ENTRIES:
            entry.disable_compile()


def _compile() -> None:
    for entry in _ENTRIES:
        entry.compile((numba.int64,) * entry.py_func.__code__.co_argcount)


def _compile_through(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock"), timeout=60):  # two writers would mix their files
        recorded = folder / _CHECKSUM
        if not recorded.is_file() or recorded.read_bytes() != _checksum(folder):
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        for entry in _ENTRIES:
            entry._cache = _cache_in(folder, entry.py_func)
        _compile()
        recorded.write_bytes(_checksum(folder))


def _cache_in(folder: Path, function: Any) -> Any:
    """Numba's own way to choose the folder is a process-wide setting, which the host owns."""

    class Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
        filename_base = function.__name__
        locator = SimpleNamespace(
            get_cache_path=lambda: str(folder),
            ensure_cache_path=lambda: folder.mkdir(exist_ok=True),
            get_source_stamp=lambda: folder.name,
        )

        def __init__(self, _function: Any) -> None:
            """The base class would search for a folder."""

    class Cache(caching.FunctionCache):  # type: ignore[misc]
        _impl_class = Files

    return Cache(function)


def _checksum(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.nb[ci]")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest().encode()


def _fingerprint() -> str:
    """A hash of all that the compiled driver depends on."""
    digest = hashlib.sha256(f"{sys.version}{numba.__version__}{host_isas()[0]}".encode())
    for path in _sources(driver):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _sources(root: ModuleType) -> list[Path]:
    """The files of `root` and of every module of the engine that it imports, however indirectly."""
    modules = [root]
    for module in modules:
        for statement in ast.parse(Path(inspect.getfile(module)).read_bytes()).body:
            for name in _imported(statement):
                found = sys.modules.get(name)
                if found and name.startswith("primd.engine.") and found not in modules:
                    modules.append(found)
    return [Path(inspect.getfile(module)) for module in modules]


def _imported(statement: ast.stmt) -> list[str]:
    """The names in an import that may be those of modules."""
    if isinstance(statement, ast.ImportFrom):
        return [f"{statement.module}", *(f"{statement.module}.{x.name}" for x in statement.names)]
    return [x.name for x in statement.names] if isinstance(statement, ast.Import) else []
