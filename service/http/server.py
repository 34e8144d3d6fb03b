"""Runs the application under uvicorn."""

import asyncio
import gc
import resource
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import uvicorn

from primd.schemas.errors import Refusal, printable
from primd.schemas.names import name_from
from primd.service.formats import uploads
from primd.service.http.app import create_app
from primd.service.http.gateway import with_direct_routes
from primd.service.http.origins import Origins
from primd.service.http.protocol import protocol_with_timeout
from primd.service.settings import Settings
from primd.service.state import ServerState
from primd.service.stores.memory import open_memory
from primd.service.stores.served_files import WithServedFiles

_SWEEP_TICKS = 50  # uvicorn ticks ten times a second


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, state: ServerState) -> None:
        super().__init__(config)
        self._state = state
        self._sweep: asyncio.Task[None] | None = None

    async def on_tick(self, counter: int) -> bool:
        if counter % _SWEEP_TICKS == 0 and (self._sweep is None or self._sweep.done()):
            self._sweep = asyncio.create_task(self._state.release_deleted())
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        if unfinished := self.server_state.tasks:  # cancelled requests, still sending their 503
            await asyncio.wait(unfinished, timeout=1)


def serve(
    settings: Settings, listener: socket.socket | None = None, files: Sequence[Path] = ()
) -> None:
    """Listens only once the engine is warm and the ONNX `files` are loaded, and so is ready."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # each mapped tensor holds a descriptor
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    state = _serving(settings, files) if files else ServerState(settings, settings.stores())
    app = create_app(state)
    config = uvicorn.Config(
        Origins(settings).with_cors(with_direct_routes(app, state)),
        log_level="warning",
        access_log=False,
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        ws="none",
        http=protocol_with_timeout(settings.read_timeout_seconds),
        timeout_keep_alive=75,  # longer than proxies keep theirs, so that they close first
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    config.load()
    gc.freeze()  # Numba's objects would make every full collection a long pause
    sys.setswitchinterval(0.0005)  # the event loop gets the GIL back from a compile this soon
    if listener is None:
        # An embedded server may live for one call, so it skips the warm-up.
        state.session.engine.warm()
        app.openapi()  # or the first to ask would hold up the event loop
        listener = _listen(settings.host, settings.port)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        machine = state.session.engine.machine
        print(
            f"primd is ready at http://{host}:{listener.getsockname()[1]} "
            f"({machine.isa.name}, {machine.threads} threads, data in {settings.data_dir})",
            file=sys.stderr,
            flush=True,
        )
    try:
        _Server(config, state).run([listener])
    finally:
        for lane in state.lanes.all:
            lane.close()


def _serving(settings: Settings, files: Sequence[Path]) -> ServerState:
    paths: dict[str, Path] = {}
    for path in files:
        if path.is_dir():
            raise ValueError(f"{path} is a folder; give the .onnx file that is in it")
        if paths.setdefault(name := name_from(path.stem), path) is not path:
            raise ValueError(f"{paths[name]} and {path} would both be named {name}; rename one")
    stores = settings.stores()
    models = WithServedFiles(open_memory(settings.max_store_bytes).models, stores.models)
    state = ServerState(settings, stores._replace(models=models))
    for name, path in paths.items():
        try:
            found, _ = state.session.repository.add(name, uploads.read_model(path, exact=False))
        except Refusal as refusal:
            raise refusal.within("model", str(path)) from None
        inputs = ", ".join(f"{x['name']} {x['datatype']} {x['shape']}" for x in found["inputs"])
        print(printable(f"primd serves {path} as {name}, which takes {inputs}"), file=sys.stderr)
    models.seal()
    return state


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ValueError(f"cannot listen on {host}:{port} ({error}); try another --port") from None
