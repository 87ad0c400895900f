import subprocess

import pytest

from tests.backends.conftest import SCRIPTED
from tests.backends.test_acp_process import script
from tests.support.chat import KEY, Chat


def git(folder, *words, **options):
    author = "-c", "user.name=Test", "-c", "user.email=test@localhost"
    return subprocess.check_output(["git", "-C", folder, *author, *words], **options).decode()


def sh(*commands):
    """A prompt for the scripted agent, which says what these commands print."""
    return script(*({"sh": command} for command in commands))


async def output(chat, command):
    reply = await chat.say(sh(command))
    assert not reply.error, reply.error
    return reply.text.strip()


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "node_modules").mkdir(parents=True)
    files = {"a.txt": "one\n", ".gitignore": "node_modules\n*.log\n", "node_modules/m.js": "m"}
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First commit")
    return folder


@pytest.fixture
def start(launch, project, tmp_path):
    """Gives a chat with the scripted agent, on the default settings unless others are named."""

    async def start(*modes, upstream=None, environ=None, others=(), **settings):
        log = (
            "/tmp/log"
            if (upstream or {}).get("sandbox", True)
            else str(tmp_path / "received.jsonl")
        )
        own = {"name": "test", "api": "acp", "command": [*SCRIPTED, *modes], "cwd": str(project)}
        own |= {**(upstream or {}), "env": {"RECEIVED": log, **(upstream or {}).get("env", {})}}
        environ = {"TOOLCARDS_CLIENT_KEYS": KEY, **(environ or {})}
        return Chat(await launch(None, environ, upstreams=[own, *others], **settings), "test")

    return start


@pytest.fixture(
    params=[False, pytest.param(True, marks=pytest.mark.sandbox)], ids=["bare", "boxed"]
)
def copies(request, start):
    """The same, with and without a sandbox."""
    return lambda *modes, upstream=None, **more: start(
        *modes, upstream={"sandbox": request.param, **(upstream or {})}, **more
    )


@pytest.fixture
def bare(start):
    return lambda *modes, upstream=None, **more: start(
        *modes, upstream={"sandbox": False, **(upstream or {})}, **more
    )
