"""A fixture for each real agent. A module starts an agent once, and each test gets clean records.

A test that uses one is marked `external`, and with the program's name for `.ci/agents` to select.
To run a test on several, parametrize `agent` with their names and `indirect=True`.
"""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from tests.agents import setups
from tests.support.chat import KEY, Chat

# Each fixture's marker, which is the name of its folder in programs/.
MARKERS = {
    "hermes": "hermes",
    "pydantic_ai": "pydantic_ai",
    "agno": "agno",
    "langgraph": "langgraph",
    "langgraph_agui": "langgraph",
    "google_adk": "google_adk",
    "strands": "strands",
    "agent_framework": "agent_framework",
    "opencode": "opencode",
    "claude_acp": "claude_acp",
    "claude_code": "claude_code",
    "codex": "codex",
    "gemini": "gemini",
    "qwen": "qwen",
    "kimi": "kimi",
}


def pytest_configure(config):
    for marker in set(MARKERS.values()):
        config.addinivalue_line("markers", f"{marker}: needs that agent, from .ci/agents")


def pytest_itemcollected(item):
    chosen = item.callspec.params.get("agent") if hasattr(item, "callspec") else None
    for name, marker in MARKERS.items():
        if name == chosen or name in item.fixturenames:
            item.add_marker(marker)
            item.add_marker(pytest.mark.external)
            item.add_marker(pytest.mark.timeout(500))


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with ExitStack() as stack:
        yield cache(
            lambda name: stack.enter_context(getattr(setups, name)(tmp_path_factory.mktemp(name)))
        )


def _fixture(name):
    @pytest.fixture(name=name)
    def rig(started):
        running = started(name)
        running.name = name
        running.reset()
        yield running
        running.release()

    return rig


hermes = _fixture("hermes")
pydantic_ai = _fixture("pydantic_ai")
agno = _fixture("agno")
langgraph = _fixture("langgraph")
langgraph_agui = _fixture("langgraph_agui")
google_adk = _fixture("google_adk")
strands = _fixture("strands")
agent_framework = _fixture("agent_framework")
opencode = _fixture("opencode")
claude_acp = _fixture("claude_acp")
claude_code = _fixture("claude_code")
codex = _fixture("codex")
gemini = _fixture("gemini")
qwen = _fixture("qwen")
kimi = _fixture("kimi")


@pytest.fixture
def agent(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def connect(launch, monkeypatch):
    """Starts a proxy in front of an agent, and gives a chat with it."""
    # A child inherits the proxy's variables, and is to get only those of its set-up.
    for name in set(os.environ) - {"PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)

    async def start(rig, model=None, others=(), **upstream):
        environ = {"TOOLCARDS_CLIENT_KEYS": KEY, "AGENT_KEY": rig.key or ""}
        upstream = {"url": "", **rig.upstream, **upstream}
        settings = {"upstreams": [{"name": "test", **upstream}, *others]}
        proxy = await launch(None, environ, limits={"agent_start_seconds": 240}, **settings)
        proxy.http.timeout = 300
        return Chat(proxy, model or rig.model_name)

    return start
