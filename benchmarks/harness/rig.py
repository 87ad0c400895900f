"""What the sections share: the options, the findings, the backend and the running proxies."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import psutil

from benchmarks.harness.backend import Backend
from benchmarks.harness.install import CACHE
from benchmarks.harness.options import BASELINE, DIRECT, TOOLCARDS, Options
from benchmarks.harness.proxies import LAUNCHES, Proxy, baseline, with_api
from benchmarks.harness.report import Findings, progress

_START_SECONDS = 300
_STOP_SECONDS = 5


class Rig:
    def __init__(self, options: Options, exits: AsyncExitStack) -> None:
        self.options = options
        self.findings = Findings()
        self.backend = Backend()
        self._exits = exits
        self._launches = dict(LAUNCHES)
        if options.baseline:
            self._launches[BASELINE] = partial(baseline, options.baseline)
        self._shared: dict[str, Proxy] = {}
        self._cores = sorted(os.sched_getaffinity(0))
        # Sharing a core with the load changes what a wake-up costs, and so from round to round.
        if options.pin and len(self._cores) > 1:
            os.sched_setaffinity(0, [self._cores.pop(0)])

    def chosen(self, *names: str) -> list[str]:
        return [name for name in names if name in (TOOLCARDS, DIRECT, *self.options.peers)]

    def compared(self, *names: str) -> list[str]:
        """The chosen proxies, with the baseline beside Toolcards."""
        found = self.chosen(*names)
        if self.options.baseline and TOOLCARDS in found:
            found.insert(found.index(TOOLCARDS) + 1, BASELINE)
        return found

    async def shared(self, *names: str) -> list[Proxy]:
        """Those of the proxies that were chosen. Each starts once, and stays until the end."""
        for name in self.compared(*names):
            if name not in self._shared:
                self._shared[name] = await self._exits.enter_async_context(self.fresh(name))
        return [self._shared[name] for name in self.compared(*names)]

    @asynccontextmanager
    async def fresh(self, name: str, api: str = "openai") -> AsyncIterator[Proxy]:
        CACHE.mkdir(parents=True, exist_ok=True)
        # The system's temporary folder may be in memory, which would flatter the store.
        async with AsyncExitStack() as exits:
            made = exits.enter_context(
                tempfile.TemporaryDirectory(prefix=f"run-{name}-", dir=CACHE)
            )
            folder = Path(made)
            if name == DIRECT:
                yield Proxy(name, self.backend.port, folder)
                return
            port = _free_port()
            if api == "openai":
                launch = self._launches[name](port, self.backend.port, folder)
            else:
                launch = with_api(name, api, port, self.backend.port, folder)
            self.findings.versions[name] = launch.version
            with (folder / "log").open("wb") as log:
                process = subprocess.Popen(
                    launch.command,
                    cwd=folder,
                    # Nothing is inherited, so that no key or setting of the user's reaches a peer.
                    env={"PATH": os.defpath, "HOME": made, **launch.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    preexec_fn=lambda: os.sched_setaffinity(0, self._cores),
                )
            try:
                headers = {"authorization": "Bearer none", **launch.headers}
                proxy = Proxy(name, port, folder, headers, psutil.Process(process.pid), launch.mark)
                await _until_listening(proxy, process)
                progress(f"{name} is up as process {process.pid}")
                self.audit(proxy)
                yield proxy
            finally:
                _stop(process)

    @contextmanager
    def starving(self, processes: int) -> Iterator[None]:
        """Busy loops on the proxies' cores. Each ends by itself if the benchmark dies."""
        spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
        with ExitStack() as stack:
            for _ in range(processes * len(self._cores)):
                spinning = stack.enter_context(subprocess.Popen([sys.executable, "-c", spin]))
                stack.callback(spinning.kill)
                os.sched_setaffinity(spinning.pid, self._cores)
            yield

    def audit(self, proxy: Proxy) -> None:
        """Fail if the proxy has repeated a request, or has a socket beyond loopback."""
        if count := self.backend.unexpected:
            raise proxy.fault(f"The backend got {count} requests that were repeated or not made.")
        sockets = (one for process in proxy.tree() for one in process.net_connections())
        for host in {end.ip for one in sockets for end in (one.laddr, one.raddr) if end}:
            if not ip_address(host).is_loopback:
                raise proxy.fault(f"It has a socket on {host}, which is not loopback.")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _until_listening(proxy: Proxy, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(psutil.NoSuchProcess):
            sockets = (one for member in proxy.tree() for one in member.net_connections())
            if any(one.status == "LISTEN" and one.laddr.port == proxy.port for one in sockets):
                return
        await asyncio.sleep(0.2)
    raise proxy.fault("It did not start.")


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
