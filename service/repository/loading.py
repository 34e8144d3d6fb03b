"""Loads and warms models before they take calls."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from primd.engine.repository import OnnxUpload
from primd.schemas.errors import Refusal
from primd.schemas.names import name_from
from primd.service.formats import uploads
from primd.service.logs import announce
from primd.service.state import ServerState
from primd.service.stores.served_files import Served

_slots = itertools.count()


class Loaded(NamedTuple):
    slot: str  # its name in `state.served.memory`, which no call uses
    definition: str


def load(state: ServerState, name: str, upload: OnnxUpload, max_batch: int) -> Loaded:
    """No call reaches it until it is served."""
    memory, repository, slot = state.served.memory, state.session.repository, str(next(_slots))
    upload.max_batch = max_batch
    upload.unbatched = lambda reason: announce(f"primd serves {name} unbatched, as {reason}")
    version, _ = repository.add_to(memory, slot, upload, warm=True)
    return Loaded(slot, memory.versions(slot)[version])


def announce_served(state: ServerState, path: Path, name: str, loaded: Loaded) -> None:
    definition = state.served.definition(loaded.definition)
    inputs = ", ".join(f"{x['name']} {x['datatype']} {x['shape']}" for x in definition["inputs"])
    batches = (
        f", in batches of up to {definition['max_batch']}" if "max_batch" in definition else ""
    )
    announce(f"primd serves {path} as {name}, which takes {inputs}{batches}")
    if state.served.is_stored(name):
        announce(f"primd hides the stored model {name} meanwhile, and leaves it unchanged")


def name_files(files: Sequence[Path]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in files:
        if path.is_dir():
            advice = "give the .onnx file that is in it, or give it to --model-repository"
            raise ValueError(f"{path} is a folder; {advice}")
        if paths.setdefault(name := name_from(path.stem), path) is not path:
            raise ValueError(f"{paths[name]} and {path} would both be named {name}; rename one")
    return paths


def serve_files(state: ServerState, paths: dict[str, Path]) -> None:
    for name, path in paths.items():
        try:
            upload = uploads.read_model(path, exact=False)
            loaded = load(state, name, upload, state.settings.max_batch)
        except Refusal as refusal:
            raise refusal.within("model", str(path)) from None
        state.served.serve(name, Served({"1": loaded.definition}, {}))
        announce_served(state, path, name, loaded)


def warm_stored_models(state: ServerState) -> None:
    """The latest version of each, for as long as the cache is sure to have room."""
    cache = state.session.engine.cache
    for name in itertools.filterfalse(state.served.is_served, state.served.names()):
        if 2 * cache.bytes > cache.max_bytes or len(cache) >= cache.capacity:
            announce(
                f"primd leaves {name} cold, as the cache is filling; see PRIMD_MAX_PACKED_BYTES"
            )
            continue
        try:
            state.session.repository.warm(name)
            announce(f"primd has warmed {name}")
        except (Refusal, MemoryError) as error:
            announce(f"primd cannot warm {name}: {error!s}")
