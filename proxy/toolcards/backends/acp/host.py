"""What surrounds an agent's process: its command and variables, its sandbox, and its network."""

import asyncio
import os
import re
import shutil
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from toolcards.backends.acp import reaper
from toolcards.backends.acp.child import AgentError, Child, Command
from toolcards.backends.acp.environment import CERTIFICATES, in_sandbox, without_keys
from toolcards.backends.acp.gateway import Gateway
from toolcards.backends.acp.network import Network
from toolcards.backends.http import HttpBackend
from toolcards.model.events import Failure
from toolcards.model.limits import Limits
from toolcards.presets import UNKNOWN, preset_of
from toolcards.presets.preset import Launch, ModelRoute, Preset, Situation
from toolcards.protocols.upstream import Upstream
from toolcards.workspaces import entry
from toolcards.workspaces.files import remove
from toolcards.workspaces.installs import install_of
from toolcards.workspaces.logins import Login
from toolcards.workspaces.sandbox import Mount, sandbox_command, shared
from toolcards.workspaces.workspace import Workspace

# On a sandbox's own loopback, above the ports that Linux hands out by itself.
INTERNET_PORT, MODEL_PORT = 61080, 61081
_ENTRY, _FILES = Path("/run/toolcards/entry.py"), Path("/run/toolcards/files")
_PROXY = f"http://127.0.0.1:{INTERNET_PORT}"
_THROUGH_PROXY = {
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), _PROXY),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
    "NODE_USE_ENV_PROXY": "1",
}
_LOOPBACK_URL = re.compile(r"https?://(?:localhost|127\.0\.0\.1|\[::1\]):(\d{1,5})")


@dataclass(frozen=True)
class Setup:
    """What all sessions of an upstream have in common."""

    upstream: Upstream
    limits: Limits
    # The account's variables without the proxy's, and the secrets that no output may show.
    environ: Mapping[str, str]
    secrets: tuple[str, ...]
    model: HttpBackend | None


class Host:
    """For one process. `prepare`, `start` and `close` come in this order, and each may be last."""

    def __init__(self, setup: Setup, workspace: Workspace) -> None:
        upstream = setup.upstream
        self.gateway = Gateway(setup.model, setup.limits) if setup.model else None
        self.launch = Launch()
        self.logins: list[Login] = []
        self.env: dict[str, str] = {}
        # The agent's folder, as it sees it.
        self.cwd = workspace.project.cwd if upstream.sandbox else workspace.work
        self._setup, self._upstream, self._workspace = setup, upstream, workspace
        self._preset = preset_of(upstream.command) or UNKNOWN
        self._words: list[str] = []
        self._command: list[str] = []
        self._ports = [INTERNET_PORT, *upstream.reach, *([MODEL_PORT] if self.gateway else ())]
        self._listener: socket.socket | None = None
        self._stack = AsyncExitStack()

    def prepare(self) -> None:
        """It blocks. Raises AgentError and OSError."""
        upstream, files = self._upstream, self._workspace.folder / "files"
        inherited = without_keys(self._setup.environ) if self.gateway else self._setup.environ
        if upstream.sandbox:
            inherited = {**in_sandbox(inherited, self._preset.variables), **_THROUGH_PROXY}
        env = {"HOME": str(Path.home()), **inherited, "PWD": str(self.cwd), **upstream.env}
        asks = upstream.permissions != "allow"
        situation = Situation(
            command=upstream.command,
            env=env,
            cwd=str(self.cwd),
            files=str(_FILES if upstream.sandbox else files),
            ask_before_commands=asks,
            ask_before_edits=asks and upstream.in_place,
            model=self._model_route(),
        )
        self.launch = self._preset.launch(situation)
        self.env = {**env, **self.launch.env}
        remove(files)
        files.mkdir()
        for name, text in self.launch.files.items():
            (files / name).write_text(text)
            (files / name).chmod(0o755 if text.startswith("#!") else 0o644)
        program, arguments = self._program(), [*upstream.command[1:], *self.launch.arguments]
        if upstream.sandbox:
            self._words = self._sandboxed(program, files)
            # A link would be mounted as a file, from where a script cannot find its package.
            in_package = "node_modules" in program.resolve().parts
            self._command = [str(program.resolve() if in_package else program), *arguments]
        else:
            self._command = [sys.executable, "-P", reaper.__file__, str(program), *arguments]

    async def start(self, child: Child) -> None:
        """Raises AgentError."""
        if self.gateway:
            self._stack.push_async_callback(self.gateway.close)
        if not self._upstream.sandbox:
            if self.gateway and self._listener:
                await self.gateway.serve(self._listener)
            await child.start(Command(self._command, self.env, self.cwd))
            return
        outside, inside = socket.socketpair()
        with outside:
            with inside:
                ports = ",".join(map(str, self._ports))
                first = [str(_python()), "-I", "-S", str(_ENTRY), str(inside.fileno()), ports]
                words = [*self._words, *first, *self._command]
                await child.start(Command(words, self.env, Path("/"), inside.fileno()))
            listeners = await _receive_listeners(outside, len(self._ports))
        for listener in listeners:
            self._stack.callback(listener.close)
        network = Network(os.environ, self._setup.limits.connect_seconds)
        self._stack.push_async_callback(network.close)
        # There are none if the sandbox failed, and then the child says why.
        for port, listener in zip(self._ports, listeners, strict=False):
            if port == INTERNET_PORT:
                await network.serve_internet(listener.dup())
            elif port == MODEL_PORT and self.gateway:
                await self.gateway.serve(listener.dup())
            else:
                await network.serve_port(listener.dup(), port)

    async def close(self) -> None:
        """Once the process has ended."""
        await self._stack.aclose()
        if self._listener:
            self._listener.close()
        for login in self.logins:
            login.close()

    def _model_route(self) -> ModelRoute | None:
        if not self.gateway:
            return None
        port, settings = MODEL_PORT, self.gateway.upstream.settings
        if not self._upstream.sandbox:
            self._listener = socket.create_server(("127.0.0.1", 0))
            port = self._listener.getsockname()[1]
        models = tuple(settings.model_names)
        origin, token = f"http://127.0.0.1:{port}", self.gateway.token
        return ModelRoute(origin=origin, token=token, api=settings.api, models=models)

    def _program(self) -> Path:
        name = self._upstream.command[0]
        if found := shutil.which(name, path=self.env.get("PATH")):
            return Path(found).absolute()
        package = self._preset.package
        fix = f"Install it with `npm install -g {package}`" if package else "Install it"
        text = f"The agent {self._upstream.name} cannot be started: {name!r} was not found. {fix},"
        raise AgentError(Failure("upstream_unreachable", f"{text} or give its path in `command`."))

    def _sandboxed(self, program: Path, files: Path) -> list[str]:
        workspace, home = self._workspace, Path(self.env["HOME"])
        # With a model through the proxy, no key or login enters the sandbox.
        logins = () if self.gateway else self._preset.logins
        self.logins = [Login(home, workspace.home, path) for path in logins]
        mounts = [
            Mount(workspace.home, home, writable=True, private=True),
            *workspace.mounts,
            Mount(Path(entry.__file__), _ENTRY),
            Mount(files, _FILES),
            *shared(dict.fromkeys(self._readable(program, home))),
        ]
        return sandbox_command(mounts, self.cwd, workspace.project.hidden)

    def _readable(self, program: Path, home: Path) -> Iterator[Path]:
        def is_safe(path: Path) -> bool:
            """In place, the agent could put a link there that leads to any file."""
            return not (self._upstream.in_place and path.is_relative_to(self.cwd))

        search_path = self.env.get("PATH", os.defpath)
        named = filter(os.path.isfile, map(Path, self._upstream.command[1:]))
        needed = [
            path
            for one in (program, _python(), *filter(Path.is_absolute, named))
            for path in takewhile(is_safe, install_of(one, search_path, home))
        ]
        needed += (Path(self.env[name]) for name in CERTIFICATES if name in self.env)
        needed += (*_settings(self._preset, home), *map(Path, self._upstream.share))
        for path in filter(is_safe, filter(Path.is_absolute, needed)):
            if path.is_dir() or not path.is_relative_to(self.cwd):  # else the copy has its own
                yield path


def loopback_ports(setup: Setup) -> set[int]:
    """Those of the addresses in the agent's variables and settings."""
    preset = preset_of(setup.upstream.command) or UNKNOWN
    env = {**in_sandbox(setup.environ, preset.variables), **setup.upstream.env}
    texts = [*setup.upstream.command, *env.values()]
    for file in _settings(preset, Path(env.get("HOME") or Path.home())):
        if file.suffix in (".json", ".jsonc", ".toml") and file.is_file():
            texts.append(file.read_text(errors="replace"))
    return {int(port) for text in texts for port in _LOOPBACK_URL.findall(text)}


def _settings(preset: Preset, home: Path) -> list[Path]:
    return [path for pattern in preset.settings for path in home.glob(pattern)]


def _python() -> Path:
    return Path(sys.executable).resolve()


async def _receive_listeners(link: socket.socket, count: int) -> list[socket.socket]:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(link.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(link.fileno())
    descriptors = socket.recv_fds(link, 1, count)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return [socket.socket(fileno=descriptor) for descriptor in descriptors]
