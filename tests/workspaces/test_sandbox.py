"""What an agent cannot do on the default settings. Each target is the test's own."""

import json
import os
import shlex
import shutil
import socket
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.backends.test_acp_process import RUNNING, script
from tests.support import wire
from tests.support.backend import saying
from tests.support.chat import KEY
from tests.support.proxy import ADMIN_TOKEN, until
from tests.workspaces.conftest import git, output, sh

pytestmark = pytest.mark.sandbox
MODEL_KEY = "the-key-of-the-model-upstream"


def python(code):
    return shlex.join([sys.executable, "-c", code])


def connecting(family, address):
    code = f"import socket; print(socket.socket(socket.{family}).connect_ex({address!r}) == 0)"
    return python(code)


def with_word(word):
    processes = psutil.Process().children(recursive=True)
    return [one for one in processes if one.is_running() and word in _command_of(one)]


def _command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


async def test_it_reads_no_file_of_the_proxy_the_account_or_another_chat(start, tmp_path):
    secret = tmp_path / "account.txt"
    secret.write_text("the account's own")
    chat = await start()
    await chat.say(sh("echo theirs | tee theirs.txt ~/theirs.txt /tmp/theirs.txt"))
    theirs = list(tmp_path.glob("workspaces/*/*/**/theirs.txt"))
    assert len(theirs) == 3
    targets = [*theirs, secret, Path(chat.proxy.store), Path(__file__)]
    looks = [f"test -e {path} && echo {path}" for path in targets]
    other = chat.another()
    assert (
        await output(other, "; ".join([*looks, "ls theirs.txt ~/t*s.txt /tmp/t*s.txt 2>&-"])) == ""
    )
    await other.say(sh(f"echo changed > {secret}"))
    assert secret.read_text() == "the account's own"


async def test_a_store_inside_the_project_is_not_copied(start, project):
    chat = await start(store=str(project / "store.db"))
    assert await output(chat, "ls a.txt; find . -name 'store.db*' -o -name turns.json") == "a.txt"


async def test_it_sees_no_variable_or_process_of_the_proxy(start, monkeypatch):
    monkeypatch.setenv("ACCOUNT_SETTING", "of the account")
    chat = await start()
    said = await output(chat, "env; cat /proc/*/environ /proc/*/cmdline")
    assert "RECEIVED" in said
    assert not any(word in said for word in ("ACCOUNT_SETTING", KEY, ADMIN_TOKEN, "[redacted]"))
    assert "No such process" in await output(chat, f"kill -0 {os.getpid()}")


async def test_it_connects_only_to_the_ports_in_reach(start, tmp_path):
    with ExitStack() as stack:
        given, other = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "ab")
        ports = [server.getsockname()[1] for server in (given, other)]
        names = [f"\0{uuid.uuid4().hex}", f"/tmp/{uuid.uuid4().hex}.sock"]
        stack.callback(Path(names[1]).unlink)
        for name in names:
            stack.enter_context(socket.create_server(name, family=socket.AF_UNIX))
        chat = await start(upstream={"reach": ports[:1]})
        ports.append(int(chat.proxy.url.rpartition(":")[2]))
        tries = [connecting("AF_INET", ("127.0.0.1", port)) for port in ports]
        tries += (connecting("AF_UNIX", name) for name in names)
        assert (await output(chat, "; ".join(tries))).split() == ["True", *["False"] * 4]
        through_proxy = (
            "import http.client as c, os; h = c.HTTPConnection(os.environ['HTTP_PROXY'][7:]);"
            f"h.request('GET', 'http://127.0.0.1:{ports[1]}/'); print(h.getresponse().status)"
        )
        assert await output(chat, python(through_proxy)) == "403"


async def test_it_cannot_connect_to_what_another_chat_serves(start):
    chat, connect = await start(), connecting("AF_INET", ("127.0.0.1", 45123))
    serve = "import socket, time; s = socket.create_server(('127.0.0.1', 45123)); time.sleep(60)"
    await chat.say(sh(f"{python(serve)} >/dev/null 2>&1 &"))

    async def serves():
        return await output(chat, connect) == "True"

    await until(serves)
    assert await output(chat.another(), connect) == "False"


@pytest.mark.parametrize("ending", ["stop", "shutdown"])
async def test_nothing_that_it_started_outlives_it(start, ending):
    chat, seconds = await start(), f"120.{uuid.uuid4().int % 10**9}"
    hide = {"sh": f"(env -i setsid /bin/sleep {seconds} >/dev/null 2>&1 &)"}
    async with chat.open(script(hide, {"call": RUNNING}, {"wait": 1})):
        (sleeper,) = await until(lambda: with_word(seconds))
        if ending == "shutdown":
            chat.proxy.stop()
            chat.proxy.stop()
            await chat.proxy.serving
    await until(lambda: not sleeper.is_running())


async def test_the_proxy_follows_no_link_and_runs_no_hook_or_filter(start, tmp_path):
    outside, ran = tmp_path / "outside", tmp_path / "ran"
    outside.mkdir()
    (outside / "secret.txt").write_text("not for the agent")
    chat = await start()
    settings = ("core.fsmonitor", "filter.f.clean", "filter.f.smudge", "diff.external")
    reply = await chat.say(
        sh(
            *(f"git config {name} 'touch {ran}'" for name in settings),
            "echo '* filter=f' > .gitattributes",
            f"ln -s {outside}/secret.txt link; ln -s {outside} uploads",
        )
    )
    link = next(file for file in reply.cards[0]["attachments"] if file["name"] == "link")
    assert (await chat.proxy.http.get(link["url"])).text == f"{outside}/secret.txt"
    assert b"not for the agent" not in reply.raw
    await chat.say("Next")
    await chat.edit("Other")
    file = {"type": "file", "file": {"filename": "x.txt", "file_data": "data:text/plain,x"}}
    assert (await chat.post([file])).status_code == 502
    assert (ran.exists(), [file.name for file in outside.iterdir()]) == (False, ["secret.txt"])


async def test_in_place_it_cannot_write_the_repositorys_hooks_or_config(start, project):
    chat, config = await start(upstream={"in_place": True}), git(project, "config", "-l")
    await chat.say(sh("echo x > .git/hooks/pre-commit; git config a.b c; mv .git old; echo y > b"))
    assert (git(project, "config", "-l"), (project / "b").exists()) == (config, True)
    assert not (project / ".git/hooks/pre-commit").exists()


async def test_a_shared_path_is_read_only(start, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/t").write_text("tool")
    chat = await start(upstream={"share": [str(tmp_path / "tools")]})
    said = await output(chat, f"cat {tmp_path}/tools/t; echo x > {tmp_path}/tools/t")
    assert (said[:4], "Read-only" in said) == ("tool", True)


async def test_a_login_is_refreshed_for_the_account_and_nothing_else_comes_back(start, tmp_path):
    login, program = tmp_path / "home/.claude/.credentials.json", tmp_path / "claude-agent-acp"
    login.parent.mkdir(parents=True)
    login.write_text(json.dumps({"oauth": {"accessToken": "old", "url": "https://a.example"}}))
    program.write_text(Path(__file__).parents[1].joinpath("backends/scripted_agent.py").read_text())
    upstream = {"command": [sys.executable, str(program)], "env": {"HOME": str(tmp_path / "home")}}
    chat = await start(upstream=upstream)
    await chat.say(sh("sed -i 's/old/new/; s/a.example/b.example/' ~/.claude/.credentials.json"))
    await until(lambda: "new" in login.read_text())
    assert json.loads(login.read_text())["oauth"]["url"] == "https://a.example"
    assert '"new"' in await output(chat.another(), "cat ~/.claude/.credentials.json")


async def test_with_model_upstream_it_has_no_key_and_its_tokens_are_counted(
    start, backend, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-the-account")
    counts = {"prompt_tokens": 7, "completion_tokens": 3}
    backend.responder = lambda seen: saying("Hi", wire.chunk({}, usage=counts))
    model = {"name": "model", "url": backend.url, "key_env": "MODEL_KEY", "models": ["m"]}
    upstream, environ = {"model_upstream": "model"}, {"MODEL_KEY": MODEL_KEY}
    chat = await start(upstream=upstream, others=[model], environ=environ)
    ask = python(
        "import os, urllib.request as r; e = os.environ;"
        "key = {'authorization': 'Bearer ' + e['OPENAI_API_KEY']};"
        "r.urlopen(r.Request(e['OPENAI_BASE_URL'] + '/chat/completions', b'{}', key)).read()"
    )
    own = {"end": {"usage": {"inputTokens": 1, "outputTokens": 1}}}
    reply = await chat.say(script({"sh": ask}, {"sh": ask}, {"sh": "env | rev"}, own))
    assert "NEPO" in reply.text
    assert "yek-eht" not in reply.text
    assert reply.frames[-1]["usage"]["total_tokens"] == 20
    assert {seen.headers["authorization"] for seen in backend.requests} == {f"Bearer {MODEL_KEY}"}


def test_doctor_names_the_setting_for_a_model_on_loopback(run, project, tmp_path):
    agent = Path(__file__).parents[1] / "backends/scripted_agent.py"
    (tmp_path / "c.toml").write_text(
        f'[[upstreams]]\ncommand = ["{sys.executable}", "{agent}"]\ncwd = "project"\n'
        'env = { MODEL_URL = "http://localhost:11434/v1" }'
    )
    flags = "--config", "c.toml", "--port", 0, "--store", "s.db"
    status, said, _ = run("doctor", *flags, environ={"TOOLCARDS_CLIENT_KEYS": KEY})
    assert (status, "starts in a sandbox" in said, "Add it to `reach`" in said) == (1, True, True)


def test_without_bubblewrap_the_proxy_does_not_start(run, project, tmp_path):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    environ = {"TOOLCARDS_CLIENT_KEYS": KEY, "PATH": str(tmp_path)}
    status, _, said = run("serve", "--agent", "opencode", "--cwd", project, environ=environ)
    assert (status, "apt install bubblewrap" in said, "--no-sandbox" in said) == (2, True, True)
