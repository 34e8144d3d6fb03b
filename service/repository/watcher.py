"""Keeps the served models in step with a repository's folder, without failing a call.

A change counts once two polls in a row agree, so that a file that is being copied is left alone.
"""

import asyncio
import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from primd.engine.cancellation import Cancelled
from primd.engine.repository import OnnxUpload
from primd.schemas.errors import InvalidArgument, Refusal
from primd.schemas.models import MAX_BATCH
from primd.service.formats import external_data, foreign
from primd.service.logs import announce
from primd.service.repository import layout, loading
from primd.service.repository.config import read_config
from primd.service.repository.layout import ModelFiles, Stamp, Version
from primd.service.scheduler.caller import Caller
from primd.service.state import ServerState
from primd.service.stores.served_files import Served

_MAX_CONFIG_BYTES = 1 << 20
# In Triton, these choose the file that answers a call. Each has what primd does instead.
_FILE_CHOOSING_FIELDS = {
    "version_policy": "every version is served, and the highest is the latest",
    "default_model_filename": "a version's file is model.onnx, or else its only ONNX file",
}


@dataclass
class _Tracked:
    """A version. If its files change and then fail, it has both a failure and what was loaded."""

    external: list[Path] = field(default_factory=list)  # the data files that it named when tried
    seen: Stamp = ()  # at the last poll
    tried: Stamp = ()  # at the last attempt to load it
    loaded: loading.Loaded | None = None
    failure: str = ""
    is_missing: bool = False


class Watcher:
    def __init__(self, state: ServerState, root: Path) -> None:
        self._state, self._root = state, root
        self._models: dict[str, dict[str, _Tracked]] = {}
        self._notes: set[str] = set()
        self._retired_slots: list[str] = []  # since the last poll

    def start(self) -> None:
        """Loads what is there."""
        self._poll(is_first=True)
        if not self._models:
            announce(f"primd finds no model in {self._root}; add one as NAME/1/model.onnx")

    async def watch(self, seconds: float) -> None:
        """A version that is no longer served is freed once the calls that may hold it are done."""
        state = self._state
        retired: list[tuple[list[str], set[Caller]]] = []  # slots, and the calls that may hold them
        while True:
            await asyncio.sleep(seconds)
            await state.lanes.repository.run(self._poll)
            if self._retired_slots:
                retired.append((self._retired_slots, set(state.callers)))
                self._retired_slots = []
            for slots, callers in retired:
                callers &= state.callers
                if not callers:
                    await state.lanes.repository.run(partial(self._free, slots))
            retired = [(slots, callers) for slots, callers in retired if callers]

    def _free(self, slots: list[str]) -> None:
        for slot in slots:
            self._state.served.memory.delete(slot, None)
        self._state.session.release_deleted()

    def _poll(self, *, is_first: bool = False) -> None:
        served, own_name = self._state.served, self._state.settings.model_name
        try:
            found, notes = layout.list_models(self._root, own_name)
        except OSError as error:
            self._note([f"the repository cannot be read, so its models stay as they are: {error}"])
            return
        for name in [x for x in found if served.is_served(x) and x not in self._models]:
            notes.append(f"{name} in the repository is ignored, as a served file has that name")
            del found[name]
        self._note(notes)
        for name in sorted({*found, *self._models}):
            if (model := found.get(name, ModelFiles({}))).is_readable:
                self._update(name, model, is_first)
        versions = [x for model in self._models.values() for x in model.values()]
        is_ready = any(x.loaded for x in versions) or not (found or own_name)
        why = "no model of the repository could be loaded; see POST /v2/repository/index"
        served.why_not_ready = None if is_ready else why

    def _note(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self._notes:
                announce(f"primd: {note}")
        self._notes = set(notes)

    def _update(self, name: str, found: ModelFiles, is_first: bool) -> None:
        tracked = self._models.setdefault(name, {})
        # The newest first, so that calls which name no version change over just once.
        for number, version in reversed(found.versions.items()):
            entry = tracked.setdefault(number, _Tracked())
            seen_before, entry.seen = entry.seen, _stamp(version, found, entry)
            entry.is_missing = False
            if entry.seen != entry.tried and (is_first or entry.seen == seen_before):
                self._try_loading(name, number, found, entry)
        # A version whose files are gone stays served while all those that are left are broken.
        working = any(tracked[number].loaded for number in found.versions)
        for number in tracked.keys() - found.versions.keys():
            entry = tracked[number]
            is_needed = entry.loaded and found.versions and not working
            if entry.is_missing and not is_needed:
                del tracked[number]
                self._retire(entry)
                if entry.loaded:
                    announce(f"primd no longer serves version {number} of {name}")
            entry.is_missing = True
        self._publish(name)
        if not tracked:
            del self._models[name]

    def _try_loading(self, name: str, number: str, found: ModelFiles, entry: _Tracked) -> None:
        version, entry.tried = found.versions[number], entry.seen
        try:
            if version.fault:
                raise InvalidArgument(version.fault)
            max_batch = self._max_batch(found.config)
            read_external = partial(_read_external, version, entry)
            upload = OnnxUpload(_read(version.file), read_external)
            foreign.refuse_as_model("the file", upload.content)
            loaded = loading.load(self._state, name, upload, max_batch)
        except Cancelled:
            raise
        except Exception as error:
            if not isinstance(error, Refusal | OSError | MemoryError):
                logging.getLogger("primd").exception("loading a version of %s failed", name)
            entry.failure = str(error) or type(error).__name__
            announce(f"primd cannot load {version.file} as {name}: {entry.failure}")
            return
        if _stamp(version, found, entry) != entry.tried:  # it may be half old and half new
            self._retired_slots.append(loaded.slot)
            return
        self._retire(entry)
        entry.loaded, entry.failure = loaded, ""
        self._publish(name)
        loading.announce_served(self._state, version.file, name, loaded)

    def _retire(self, entry: _Tracked) -> None:
        if entry.loaded:
            self._retired_slots.append(entry.loaded.slot)

    def _publish(self, name: str) -> None:
        tracked = sorted(self._models[name].items(), key=lambda item: int(item[0]))
        versions = {number: x.loaded.definition for number, x in tracked if x.loaded}
        failures = {number: x.failure for number, x in tracked if x.failure}
        self._state.served.serve(name, Served(versions, failures) if versions or failures else None)

    def _max_batch(self, path: Path | None) -> int:
        if path is None:
            return self._state.settings.max_batch
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise InvalidArgument(f"{path} is over {_MAX_CONFIG_BYTES:,} bytes")
        max_batch, ignored = read_config(bytes(_read(path)))
        if ignored:
            announce(f"primd ignores these in {path}: {', '.join(ignored)[:1000]}")
        for name in ignored:
            if instead := _FILE_CHOOSING_FIELDS.get(name):
                announce(f"primd: in spite of {name} in {path}, {instead}")
        if max_batch is None:
            return self._state.settings.max_batch
        if max_batch > MAX_BATCH:
            announce(f"primd batches at most {MAX_BATCH} rows, though {path} allows {max_batch}")
        return min(max_batch, MAX_BATCH)


def _read(path: Path) -> memoryview:
    """Not mapped, as a file that is overwritten meanwhile would end the server with SIGBUS."""
    if not path.is_file():  # a pipe would block for ever
        raise InvalidArgument(f"{path} is not a file, or is a link to nothing")
    return memoryview(path.read_bytes())


def _read_external(
    version: Version, entry: _Tracked, locations: list[str]
) -> dict[str, memoryview]:
    """Also stamps the files before they are read, as only now are their names known."""
    entry.external = [version.file.parent / external_data.relative(x) for x in locations]
    entry.tried = entry.seen = (*entry.tried[:2], layout.stamp(entry.external))
    return {x: _read(external_data.beside(version.file, x)) for x in locations}


def _stamp(version: Version, found: ModelFiles, entry: _Tracked) -> Stamp:
    own = layout.stamp(filter(None, (version.file, found.config)))
    return version.fault, own, layout.stamp(entry.external)
