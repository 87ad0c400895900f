import json
import sys
from pathlib import Path

import pytest

from tests.fidelity.conftest import rig
from tests.support.chat import KEY, Chat

__all__ = ["rig"]
SCRIPTED = [sys.executable, str(Path(__file__).with_name("scripted_agent.py"))]


@pytest.fixture
def agent(launch, tmp_path):
    """Starts a proxy with the scripted ACP agent, and gives a chat with it."""
    (tmp_path / ".gitignore").write_text("*")  # so that the agent's log is no change

    async def start(*modes, upstream=None, environ=None, **settings):
        own = {"url": "", "api": "acp", "command": [*SCRIPTED, *modes], "cwd": str(tmp_path)}
        own |= {"in_place": True, "sandbox": False}  # it logs to its folder
        environ = {"TOOLCARDS_CLIENT_KEYS": KEY, **(environ or {})}
        return Chat(await launch({**own, **(upstream or {})}, environ, **settings))

    return start


@pytest.fixture
def received(tmp_path):
    """The parameters of each request with this method that the agent has had."""

    def read(method):
        lines = (tmp_path / "received.jsonl").read_text().split("\n")[:-1]
        messages = (m for m in map(json.loads, lines) if m.get("method") == method)
        return [message.get("params") or message["result"] for message in messages]

    return read
