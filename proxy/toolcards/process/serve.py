"""Running the application on uvicorn, from binding the port to draining at the end."""

import asyncio
import errno
import gc
import logging
import signal
import socket
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, cast

import uvicorn
from msgspec.structs import replace
from sse_starlette.sse import AppStatus
from starlette.types import ASGIApp

from toolcards.backends.scrubber import Scrubber
from toolcards.config.keys import Keys
from toolcards.config.model import Config, ConfigError
from toolcards.process.app import open_app
from toolcards.process.descriptors import claim_descriptors
from toolcards.process.heap import share_one_heap, trim_continually
from toolcards.server.client_socket import ClientSocket, SocketRules
from toolcards.server.services import Services
from toolcards.telemetry.logs import configure_logging

log = logging.getLogger("toolcards")

_BACKLOG = 4096
# How long the last responses have once the port is closed.
_CLOSING_SECONDS = 2
_CLOSING_POLL_SECONDS = 0.002
# A request makes hundreds of objects and next to no cycles, so the default of 700 is too eager.
_OBJECTS_PER_COLLECTION = 5000
# While another thread works, a chunk waits this long for the interpreter after each system call.
_THREAD_SWITCH_SECONDS = 0.001


def start_logging(config: Config, keys: Keys) -> None:
    configure_logging(config.log_format, config.log_level, Scrubber(keys.secrets).reply)


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        made = socket.create_server((host.strip("[]"), port), family=family, backlog=_BACKLOG)
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        why = "the port is in use. Pass another --port" if taken else error.strerror
        raise ConfigError(f"Cannot listen on {host}:{port}: {why}.") from None
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return made


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """Serves until `stop` is called. Signals are left to the caller."""

    def __init__(self, app: ASGIApp, rules: SocketRules | None = None) -> None:
        self._rules = rules or SocketRules()
        self._stopping = asyncio.Event()
        super().__init__(
            uvicorn.Config(
                app,
                http=ClientSocket.with_rules(self._rules),
                ws="none",
                lifespan="off",
                interface="asgi3",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                backlog=_BACKLOG,
            )
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    def stop(self) -> None:
        self._stopping.set()

    async def main_loop(self) -> None:
        # uvicorn's loop keeps the Date header current. It sees a stop only at its next tick.
        clocks = asyncio.create_task(super().main_loop()), asyncio.create_task(self._sweep())
        try:
            await self._stopping.wait()
        finally:
            for clock in clocks:
                clock.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """As uvicorn's, which sleeps in steps of 0.1 seconds even when nothing is open."""
        state = self.server_state
        for server in self.servers:
            server.close()
        try:
            async with asyncio.timeout(_CLOSING_SECONDS):
                while True:  # a connection that was just accepted is listed only after a pause
                    for connection in list(state.connections):
                        connection.shutdown()
                    await asyncio.sleep(_CLOSING_POLL_SECONDS)
                    if not state.connections and not state.tasks:
                        return
        except TimeoutError:
            log.error("Cancelled %d requests that did not finish in time.", len(state.tasks))
            for task in state.tasks:
                task.cancel()

    async def _sweep(self) -> None:
        """One clock for all connections, since a timer for each would be reset by every request."""
        seconds = self._rules.sweep_seconds
        while True:
            await asyncio.sleep(seconds)
            for connection in list(self.server_state.connections):
                cast(ClientSocket, connection).sweep(seconds)


class Stop:
    """The first request to stop starts the drain, and a second cuts it short."""

    def __init__(self) -> None:
        self.asked = asyncio.Event()
        self.hurried = False

    def ask(self) -> None:
        self.hurried = self.asked.is_set()
        self.asked.set()

    @classmethod
    def on_signals(cls) -> "Stop":
        stop, loop = cls(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.ask))
        return stop


def _fit_to_system(services: Services) -> SocketRules:
    """Beyond the limit on open files the system resets connections, so answer 503 before it."""
    limits, dropped = services.config.limits, services.metrics.connections_dropped
    capacity = claim_descriptors(limits.open_streams)
    if capacity and capacity.streams < limits.open_streams:
        services.slots.cap = capacity.streams, "its limit on open files"
        log.log(
            logging.WARNING if capacity.streams < 0.9 * limits.open_streams else logging.DEBUG,
            "The limit on open files (%d) leaves room for %d streams, and more will get 503. "
            "Raise the hard limit (ulimit -Hn, LimitNOFILE), or lower limits.open_streams.",
            capacity.open_files,
            capacity.streams,
        )
    most = capacity.connections if capacity else None
    return SocketRules(limits, most, lambda reason: dropped.labels(reason).inc())


async def serve(
    config: Config, keys: Keys, listener: socket.socket, stop: Stop, ready: Callable[[], object]
) -> None:
    # By itself sse-starlette would end the relay's waiting calls as soon as the drain began.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    AppStatus.should_exit = False
    config = replace(config, public_url=config.public_url.rstrip("/") or address_of(listener))
    async with open_app(config, keys) as app:
        server, streams = Server(app.asgi(), _fit_to_system(app.services)), app.services.slots
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.asked.set())
        gc.freeze()  # what is loaded by now lives for good, and need not be searched again
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        trimming = asyncio.create_task(trim_continually())
        ready()
        await stop.asked.wait()
        trimming.cancel()
        # The port stays open meanwhile: replies that are under way still need the relay.
        seconds = config.limits.drain_seconds
        deadline = time.monotonic() + seconds
        if len(streams):
            log.info("Stopping. %d open streams have %g seconds to finish.", len(streams), seconds)
        if late := await streams.drain(lambda: stop.hurried):
            log.warning("Interrupted %d streams that did not finish in time.", late)
        AppStatus.should_exit = True
        server.stop()
        await serving
        await app.services.store.wait_for_writes(
            lambda: stop.hurried or time.monotonic() > deadline
        )


def run(main: Coroutine[Any, Any, None]) -> None:
    """Run on uvloop where there is one."""
    if sys.platform == "win32":
        asyncio.run(main)
        return
    import uvloop

    share_one_heap()
    uvloop.run(main)
