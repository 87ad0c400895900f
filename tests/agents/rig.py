"""A real agent's model, its scratch home and folder, and its process if it is a server."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

APPS = Path(__file__).with_name("apps")
INSTALLED = Path(__file__).parents[2] / ".cache" / "agents"


def installed(name):
    if not (INSTALLED / name / "installed.lock").exists():
        pytest.fail(f"Run .ci/agents --install {name}")
    return (INSTALLED / name).resolve()


class Rig:
    """`command`, run in `cwd` with `env` and nothing else, is the agent."""

    def __init__(self, model, folder):
        self.model = model
        self.home, self.cwd = folder / "home", folder / "project"
        self.home.mkdir()
        self.cwd.mkdir()
        self.command, self.key, self.model_name = [], None, "agent"
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
        tool = self.cwd / "tool"
        tool.write_text(f"#!{Path(sys.executable).resolve()}\n{(APPS / 'tools.py').read_text()}")
        tool.chmod(0o755)
        self._model_port = httpx.URL(model.url).port
        (self.cwd / "report.port").write_text(str(self._model_port))

    @property
    def ran(self):
        """Each run of a tool in this test, such as "send sam"."""
        return list(self.model.ran)

    @property
    def upstream(self):
        """Its settings in the proxy's config."""
        own = {"command": self.command, "cwd": str(self.cwd), "env": self.env}
        return {"api": "acp", **own, "reach": [self._model_port]}

    def release(self):
        """Let each running `wait` tool end."""
        self.model.releases += 1

    def reset(self):
        self.model.reset()


class Server(Rig):
    """`url` is what the proxy is given as its upstream, and `key` is that upstream's key."""

    def __init__(self, model, folder, api, path=""):
        super().__init__(model, folder)
        self.api = api
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = self.origin + path
        self.log = folder / "server.log"

    @property
    def upstream(self):
        return {"api": self.api, "url": self.url, **({"key_env": "AGENT_KEY"} if self.key else {})}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self.command,
                cwd=self.cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            self._wait_until_it_answers()
        except BaseException:
            self.stop()
            raise

    def send_signal(self, number):
        os.killpg(self._process.pid, number)

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _wait_until_it_answers(self):
        deadline = time.monotonic() + 300
        with httpx.Client(trust_env=False) as http:
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    http.get(self.origin)
                    return
                time.sleep(0.1)
        pytest.fail(f"The agent did not start:\n{self.log.read_text()[-4000:]}")
