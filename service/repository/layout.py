"""Finds the models in a repository's folder. It reads no file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from primd.schemas.names import is_name, name_from

CONFIG = "config.pbtxt"
_VERSION = re.compile(r"[1-9][0-9]{0,17}")
Stamp = tuple[object, ...]  # it changes when a file does


class Version(NamedTuple):
    file: Path
    fault: str = ""  # why the version's folder gives no one file


class ModelFiles(NamedTuple):
    versions: dict[str, Version]  # oldest first
    config: Path | None = None
    is_readable: bool = True


class Listing(NamedTuple):
    models: dict[str, ModelFiles]
    notes: list[str]  # on what is left out


def stamp(paths: Iterable[Path]) -> Stamp:
    stamps: list[object] = []
    for path in paths:
        try:
            found = path.stat()
            stamps.append((path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
        except OSError:
            stamps.append(path)
    return tuple(stamps)


def list_models(root: Path, own_name: str | None) -> Listing:
    """With an `own_name`, `root` may itself be one model. Raises if it cannot be listed."""
    listing, entries = Listing({}, []), _entries(root)
    files = list(filter(_is_onnx_file, entries))
    if own_name and (len(files) == 1 or any(map(_is_version, entries)) or _main_file(files)):
        _add_folder(listing, own_name, root)
        return listing
    stems = {path: path.stem if path in files else path.name for path in entries}
    for path in sorted(entries, key=lambda path: not is_name(stems[path])):  # exact names win
        name = stems[path] if is_name(stems[path]) else name_from(stems[path])
        if name in listing.models and (path in files or path.is_dir()):
            listing.notes.append(f"{path} is ignored, as another model has the name {name}")
        elif path in files:
            listing.models[name] = ModelFiles({"1": Version(path)})
        elif _is_stray_version(path):
            listing.notes.append(f"{path} looks like a version; give --model-name to serve it")
        elif path.is_dir():
            _add_folder(listing, name, path)
    return listing


def _add_folder(listing: Listing, name: str, folder: Path) -> None:
    try:
        entries = _entries(folder)
        numbered = sorted(filter(_is_version, entries), key=lambda path: int(path.name))
    except OSError as error:
        listing.notes.append(f"{folder} cannot be read, so {name} stays as it is: {error.strerror}")
        listing.models[name] = ModelFiles({}, is_readable=False)
        return
    if versions := {path.name: _version_in(path) for path in numbered}:
        for path in entries:
            if path not in numbered and (path.is_dir() or _is_onnx_file(path)):
                listing.notes.append(f"{path} is ignored; a version is a folder named 1, 2 ...")
    elif any(map(_is_onnx_file, entries)):
        versions = {"1": _version_in(folder)}
    else:
        listing.notes.append(f"{folder} is ignored, as it has no VERSION/model.onnx")
        return
    config = folder / CONFIG
    misplaced = [x for x in entries if x.name.lower().startswith(CONFIG)]
    misplaced += filter(os.path.exists, [path / CONFIG for path in numbered])
    if misplaced and config not in entries:
        listing.notes.append(f"{misplaced[0]} is ignored; only {config} is read")
    listing.models[name] = ModelFiles(versions, config if config in entries else None)


def _version_in(folder: Path) -> Version:
    try:
        if (inner := folder / "model.onnx").is_dir():  # Triton's place for one with external data
            folder = inner
        files = list(filter(_is_onnx_file, _entries(folder)))
    except OSError as error:
        return Version(folder, f"{folder} cannot be read: {error.strerror}")
    if file := files[0] if len(files) == 1 else _main_file(files):
        return Version(file)
    if files:
        return Version(folder, f"{folder} has {len(files)} ONNX files, and no model.onnx")
    return Version(folder, f"{folder} has no ONNX file, and primd serves no other kind")


def _main_file(files: list[Path]) -> Path | None:
    return next((path for path in files if path.name == "model.onnx"), None)


def _entries(folder: Path) -> list[Path]:
    """Hidden ones are other programs' own, as `..data` is Kubernetes'."""
    names = sorted(os.listdir(folder))
    return [
        folder / x for x in names if not x.startswith(".") and x not in ("lost+found", "__MACOSX")
    ]


def _is_onnx_file(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def _is_stray_version(path: Path) -> bool:
    """A numbered folder with no versions in it. One that cannot be read may be a model."""
    try:
        return _is_version(path) and not any(map(_is_version, _entries(path)))
    except OSError:
        return False


def _is_version(path: Path) -> bool:
    return bool(_VERSION.fullmatch(path.name)) and path.is_dir()
