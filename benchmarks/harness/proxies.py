"""How each proxy is started, and what its processes have used."""

import json
import resource
import secrets
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from string import Template

import psutil

from benchmarks.harness import install
from benchmarks.harness.options import BASELINE, TOOLCARDS
from benchmarks.harness.report import FaultError
from benchmarks.harness.scripts import MODEL


@dataclass
class Launch:
    command: list[str | Path]
    version: str
    environment: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    # A header that every response must have, to show which code path gave it.
    mark: bytes = b""


@dataclass
class Proxy:
    """A running proxy. `direct` is the backend itself, and has no process."""

    name: str
    port: int
    folder: Path
    headers: dict[str, str] = field(default_factory=dict)
    process: psutil.Process | None = None
    mark: bytes = b""

    @property
    def makes_cards(self) -> bool:
        return self.name in (TOOLCARDS, BASELINE)

    def tree(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)] if self.process else []

    def stopwatch(self) -> Callable[[], int]:
        """Tells the CPU nanoseconds used since now, by every thread, including any that ended."""
        # This is how Linux numbers the CPU clock of a process: see clock_getcpuclockid(3).
        clocks = [(~process.pid << 3) | 2 for process in self.tree()]

        def used() -> int:
            return sum(map(time.clock_gettime_ns, clocks))

        start = used()
        return lambda: used() - start

    def resident(self) -> int:
        return sum(process.memory_info().rss for process in self.tree())

    def fault(self, message: str) -> FaultError:
        log = self.folder / "log"
        said = log.read_bytes()[-1500:].decode(errors="replace") if log.exists() else ""
        return FaultError(f"{self.name}: {message}" + (f"\nIts log ends:\n{said}" if said else ""))


def _toolcards(port: int, backend: int, folder: Path) -> Launch:
    return Launch(_serve(sys.executable, port, backend, folder), toolcards_version())


def with_api(name: str, api: str, port: int, backend: int, folder: Path) -> Launch:
    """In front of an upstream that does not speak chat completions."""
    if name == "litellm":
        return _litellm(port, backend, folder, api)
    launch = _toolcards(port, backend, folder)
    launch.command += "--api", api
    return launch


def baseline(checkout: Path, port: int, backend: int, folder: Path) -> Launch:
    python = checkout / ".venv/bin/python"
    said = install.output(python, "-m", "toolcards", "--version", cwd=folder)
    return Launch(_serve(python, port, backend, folder), f"{said}, in {checkout.name}")


def _serve(python: str | Path, port: int, backend: int, folder: Path) -> list[str | Path]:
    flags = "--upstream", _url(backend), "--port", str(port), "--store", folder / "store.db"
    return [python, "-m", "toolcards", "serve", *flags]


def toolcards_version() -> str:
    try:
        return (
            f"{version('toolcards')} ({install.output('git', 'describe', '--always', '--dirty')})"
        )
    except (FaultError, FileNotFoundError):
        return version("toolcards")


def _nginx(port: int, backend: int, folder: Path) -> Launch:
    nginx, config = install.program("nginx", "Debian's nginx"), folder / "nginx.conf"
    connections = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 32_768)
    template = Template((install.PINS / "nginx.conf").read_text())
    config.write_text(template.substitute(port=port, backend=backend, connections=connections))
    command: list[str | Path] = [nginx, "-e", "stderr", "-p", folder, "-c", config]
    return Launch(command, install.output(nginx, "-v").partition("/")[2])


def _portkey(port: int, backend: int, folder: Path) -> Launch:
    peers, node = install.node_peers(), install.program("node", "Node 20")
    server = peers / "node_modules/@portkey-ai/gateway/build/start-server.js"
    return Launch(
        [node, "--import", peers / "loopback.js", server, f"--port={port}", "--headless"],
        install.node_version("@portkey-ai/gateway"),
        {"NODE_ENV": "production"},
        {"x-portkey-provider": "openai", "x-portkey-custom-host": _url(backend)},
    )


def _litellm(port: int, backend: int, folder: Path, api: str = "openai") -> Launch:
    """Of its chat routes, only Messages to an Anthropic upstream has a Rust path."""
    programs, config, key = install.litellm(), folder / "config.yaml", f"sk-{secrets.token_hex()}"
    route = {"model": f"openai/{MODEL}", "api_base": _url(backend), "api_key": "none"}
    if api == "anthropic":
        route.update(model="anthropic/claude-haiku-4-5", api_base=f"http://127.0.0.1:{backend}")
    config.write_text(json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": route}]}))
    # Each of these it would otherwise download.
    lists = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
    asked = "from importlib.metadata import version; print(version('litellm'))"
    return Launch(
        [programs / "litellm", "--config", config, "--host", "127.0.0.1", "--port", str(port)],
        install.output(programs / "python", "-c", asked),
        {
            **{f"LITELLM_LOCAL_{name}": "True" for name in lists.split()},
            "LITELLM_TELEMETRY_DISABLED": "True",
            "LITELLM_RUST": "1",
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_LOG": "ERROR",
            "LITELLM_MASTER_KEY": key,
            "HF_HUB_OFFLINE": "1",
        },
        {"authorization": f"Bearer {key}"},
        b"x-litellm-rust" if api == "anthropic" else b"",
    )


def _url(port: int) -> str:
    return f"http://127.0.0.1:{port}/v1"


LAUNCHES = {TOOLCARDS: _toolcards, "nginx": _nginx, "portkey": _portkey, "litellm": _litellm}
