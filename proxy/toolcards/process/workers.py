"""Several processes on one port. Each is a whole replica, and a supervisor keeps them running.

A worker reads its settings from standard input, says on standard output that it is ready, and then
follows the supervisor's orders. The end of its input is an order to stop, so that none outlives a
supervisor that was killed. uvicorn's supervisor runs only its own server, which shuts the port
before it drains.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory

import msgspec
from prometheus_client.multiprocess import mark_process_dead

from toolcards.config.keys import read_keys
from toolcards.config.model import Config, ConfigError
from toolcards.process.admin_token import with_admin_token
from toolcards.process.serve import Stop, run, serve, start_logging
from toolcards.store.database import StoreError, is_postgres, open_engine
from toolcards.telemetry.metrics import FOLDER_VARIABLE

log = logging.getLogger("toolcards")

_STOP, _HURRY = b"stop\n", b"hurry\n"
_RESTART_SECONDS = 1.0
# What a worker gets after its drain, to send its last frames and writes.
_EXIT_SECONDS = 15.0


def check_workers(config: Config) -> None:
    if config.workers == 1:
        return
    if agent := next((upstream for upstream in config.upstreams if upstream.command), None):
        raise ConfigError(
            f"The agent {agent.name} is one process with its sessions and open approvals, which "
            "several workers cannot share. Set workers to 1."
        )
    if sys.platform == "win32":
        raise ConfigError("Several workers cannot share a port on Windows. Set workers to 1.")
    if not is_postgres(config.store):
        raise ConfigError(
            f"{config.workers} workers need a PostgreSQL store, because processes on a SQLite file "
            "cannot hear of each other's cards. Pass --store postgresql://..., or use one worker."
        )


async def supervise(
    config: Config, listener: socket.socket, stop: Stop, ready: Callable[[], object]
) -> None:
    """Stands in for `serve`. Workers inherit the environment, and read the keys from it."""
    # A store that cannot be used is reported once, here, and not by every worker.
    (await asyncio.to_thread(open_engine, config.store)).dispose()
    with TemporaryDirectory(prefix="toolcards-metrics-") as folder:
        slots = [_Slot(config, listener, folder, stop) for _ in range(config.workers)]
        keeping = asyncio.gather(*(slot.keep_filled() for slot in slots), return_exceptions=True)
        while not stop.asked.is_set() and not all(slot.has_served for slot in slots):
            await asyncio.sleep(0.05)
        if not stop.asked.is_set():
            ready()
        await stop.asked.wait()
        await _drain(slots, keeping, stop, config.limits.drain_seconds)
        for outcome in await keeping:
            if outcome:
                raise outcome


class _Slot:
    """The place of one worker, which is filled again whenever it falls empty."""

    def __init__(self, config: Config, listener: socket.socket, folder: str, stop: Stop) -> None:
        self.has_served = False
        self._config = config
        self._port = listener.fileno()
        self._folder = folder
        self._stop = stop
        self._process: asyncio.subprocess.Process | None = None

    async def keep_filled(self) -> None:
        try:
            while not self._stop.asked.is_set():
                ending = await self._run_one()
                if self._stop.asked.is_set():
                    return
                if not self.has_served:
                    raise ConfigError(
                        f"A worker could not start: {ending}. The log above says why."
                    )
                log.error("A worker is being replaced: %s.", ending)
                await asyncio.sleep(_RESTART_SECONDS)
        finally:
            self._stop.asked.set()

    async def _run_one(self) -> str:
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", __name__, str(self._port)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                pass_fds=[self._port],
                env={**os.environ, FOLDER_VARIABLE: self._folder},
                start_new_session=True,  # Ctrl+C goes to the supervisor alone
            )
        except OSError as error:
            return f"the system refused a process ({error.strerror})"
        self._process = process
        self.order(msgspec.json.encode(self._config) + b"\n")
        assert process.stdout
        if await process.stdout.readline():
            self.has_served = True
        status = await process.wait()
        self._process = None
        mark_process_dead(process.pid, self._folder)  # type: ignore[no-untyped-call]
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"process {process.pid} {how}"

    def order(self, line: bytes) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(line)

    def kill(self) -> None:
        if self._process:
            log.error("Killing the worker %d, which did not stop.", self._process.pid)
            with suppress(ProcessLookupError):
                self._process.kill()


async def _drain(
    slots: list[_Slot],
    keeping: asyncio.Future[list[BaseException | None]],
    stop: Stop,
    limit: float,
) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + limit + _EXIT_SECONDS
    while not keeping.done() and loop.time() < deadline:
        if stop.hurried:
            deadline = min(deadline, loop.time() + _EXIT_SECONDS)
        for slot in slots:  # again and again, since a worker may have been starting
            slot.order(_HURRY if stop.hurried else _STOP)
        await asyncio.wait([keeping], timeout=0.2)
    for slot in slots:
        slot.kill()


async def _work(listener: socket.socket) -> None:
    loop, orders, stop = asyncio.get_running_loop(), asyncio.StreamReader(2**30), Stop()
    # A service manager signals every process. That is the same request, and not a second one.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.asked.set))
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    config = msgspec.json.decode(await orders.readline(), type=Config)
    keys = with_admin_token(config, read_keys(config, os.environ))
    start_logging(config, keys)

    async def obey() -> None:
        async for order in orders:
            stop.hurried = order == _HURRY
            stop.asked.set()
        stop.asked.set()

    def ready() -> None:
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), b"ready\n")

    obeying = asyncio.create_task(obey())
    try:
        await serve(config, keys, listener, stop, ready)
    finally:
        obeying.cancel()


if __name__ == "__main__":
    try:
        run(_work(socket.socket(fileno=int(sys.argv[1]))))
    except (ConfigError, StoreError) as error:
        log.error("%s", error)
        sys.exit(2)
