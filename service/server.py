"""Starts the server: loads its models, and runs HTTP under uvicorn, with gRPC on the same loop."""

import asyncio
import gc
import resource
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn

from primd.service import tls
from primd.service.http.app import create_app
from primd.service.http.gateway import with_direct_routes
from primd.service.http.origins import Origins
from primd.service.http.protocol import protocol_with_timeout
from primd.service.logs import announce
from primd.service.repository import loading
from primd.service.settings import Settings
from primd.service.state import ServerState

if TYPE_CHECKING:
    from primd.service.grpc.server import GrpcServer
    from primd.service.repository.watcher import Watcher

_SWEEP_TICKS = 50  # uvicorn ticks ten times a second


class _Server(uvicorn.Server):
    grpc: "GrpcServer | None" = None
    watcher: "Watcher | None" = None
    ready_line = ""

    def __init__(self, config: uvicorn.Config, state: ServerState) -> None:
        super().__init__(config)
        self._state = state
        self._sweep: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        settings = self._state.settings
        if self.grpc:
            port = await self.grpc.start(_address(settings.host, settings.grpc_port or 0))
            announce(f"primd serves gRPC at {_address(settings.host, port)}")
        if self.watcher and settings.repository_poll_seconds:
            self._watching = asyncio.create_task(
                self.watcher.watch(settings.repository_poll_seconds)
            )
        await super().startup(sockets)
        if self.ready_line:
            announce(self.ready_line)

    async def on_tick(self, counter: int) -> bool:
        if counter % _SWEEP_TICKS == 0 and (self._sweep is None or self._sweep.done()):
            self._sweep = asyncio.create_task(self._state.release_deleted())
            self._state.logs.report_unlogged()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._watching:
            self._watching.cancel()
        await asyncio.gather(super().shutdown(sockets), *([self.grpc.drain()] if self.grpc else []))
        if unfinished := self.server_state.tasks:  # cancelled requests, still sending their 503
            await asyncio.wait(unfinished, timeout=1)


def serve(
    settings: Settings, listener: socket.socket | None = None, files: Sequence[Path] = ()
) -> None:
    """Listens only once the engine and the models are warm. With a `listener`, it is embedded."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # each mapped tensor holds a descriptor
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    is_embedded, named_files = listener is not None, loading.name_files(files)
    if settings.max_batch and not (files or settings.model_repository or is_embedded):
        raise ValueError("--max-batch is for served files; for a stored model, PUT ?max_batch=N")
    context = None if is_embedded else tls.context(settings)
    if not is_embedded:  # a port that is in use is reported before the models take their time
        _listen(settings.host, settings.port).close()
    state = ServerState(settings, settings.stores(), is_embedded=is_embedded)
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
    config.ssl = context
    server = _Server(config, state)
    if settings.grpc_port is not None and not is_embedded:
        server.grpc = _grpc_server(state)
    gc.freeze()  # Numba's objects would make every full collection a long pause
    sys.setswitchinterval(0.0005)  # the event loop gets the GIL back from a compile this soon
    loading.serve_files(state, named_files)
    if settings.model_repository:
        from primd.service.repository.watcher import Watcher  # late, as it loads protobuf

        server.watcher = Watcher(state, settings.model_repository)
        server.watcher.start()
    if listener is None:  # an embedded server may live for one call, so it skips the warm-up
        state.session.engine.warm()
        if settings.warm_stored_models:
            loading.warm_stored_models(state)
        app.openapi()  # or the first to ask would hold up the event loop
        listener, machine = _listen(settings.host, settings.port), state.session.engine.machine
        address = _address(settings.host, listener.getsockname()[1])
        server.ready_line = (
            f"primd is ready at {'https' if context else 'http'}://{address} "
            f"({machine.isa.name}, {machine.threads} threads, data in {settings.data_dir})"
        )
    try:
        server.run([listener])
    finally:
        state.close()


def _grpc_server(state: ServerState) -> "GrpcServer":
    try:
        from primd.service.grpc.server import GrpcServer
    except ModuleNotFoundError as error:
        raise ValueError(f"--grpc-port needs the extra primd[grpc] ({error})") from None
    return GrpcServer(state)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        message = f"cannot listen on {_address(host, port)} ({error}); try another --port"
        raise ValueError(message) from None
