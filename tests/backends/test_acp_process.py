"""A coding agent's process: starting, failing and ending, and what it is given."""

import asyncio
import json
import shlex
import signal
import sys

import psutil
import pytest

from tests.backends.conftest import SCRIPTED
from tests.support.chat import KEY, Chat, states
from tests.support.proxy import as_process, until
from tests.support.stores import rows
from toolcards.backends.acp.child import Child
from toolcards.backends.scrubber import Scrubber
from toolcards.model.limits import Limits
from toolcards.protocols.upstream import Upstream
from toolcards.store import schema

RUNNING = {
    "toolCallId": "c",
    "title": "bash",
    "status": "in_progress",
    "rawInput": {"command": "ls"},
}


def script(*steps):
    return json.dumps(steps)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_each_session_has_a_process_that_starts_on_demand(agent, received, tmp_path):
    chat = await agent()
    assert not (tmp_path / "received.jsonl").exists()
    chats = [chat.another() for _ in range(5)]
    replies = await asyncio.gather(*(c.say(script({"say": str(n)})) for n, c in enumerate(chats)))
    assert [reply.text for reply in replies] == list("01234")
    assert [hello["clientCapabilities"] for hello in received("initialize")] == [{}] * 5
    assert received("session/new") == [{"cwd": str(tmp_path), "mcpServers": []}] * 5


@pytest.mark.parametrize(
    ("command", "status", "says"),
    [
        (["no-such-agent"], 502, "'no-such-agent' was not found"),
        ([*SCRIPTED, "logged-out"], 502, "It needs a login, made in a terminal by the user that"),
        ([*SCRIPTED, "logged-out"], 502, "Run `scripted login`"),
        ([*SCRIPTED, "future"], 502, "speaks version 2 of ACP"),
        (["yes"], 502, "wrote 'y', which is not ACP"),
        ([sys.executable, "-c", "exit('No config')"], 502, "status 1. The next message starts it"),
        ([sys.executable, "-c", "exit('No config')"], 502, "It last wrote: No config"),
    ],
)
async def test_a_start_that_fails_says_why(agent, command, status, says):
    chat = await agent(upstream={"command": command})
    response = await chat.post("Hi")
    assert (response.status_code, says in response.json()["error"]["message"]) == (status, True)


async def test_banners_and_log_lines_are_passed_over(agent):
    steps = {"say": "A"}, {"raw": "Debug: hello\n[1]\n"}, {"say": "B"}
    reply = await (await agent("chatty")).say(script(*steps))
    assert (reply.text, reply.error) == ("AB", None)


async def test_it_is_told_to_log_in_with_its_key(agent, received):
    assert (await (await agent("logged-out", "has-key")).say("Hi")).text == "OK"
    assert received("authenticate") == [{"methodId": "api-key"}]


async def test_a_hang_at_the_start_is_bounded(agent):
    response = await (await agent("silent", limits={"agent_start_seconds": 0.5})).post("Hi")
    assert response.status_code == 504
    assert "did not answer initialize within limits.agent_start_seconds" in response.text


@pytest.mark.slow
async def test_a_hang_in_a_turn_cancels_it(agent, received):
    chat = await agent(limits={"upstream_silence_seconds": 3})
    assert (await chat.say(script({"wait": 1}))).error["code"] == "upstream_silent"
    await until(lambda: received("session/cancel"))


@pytest.mark.parametrize(
    ("fault", "code", "says"),
    [
        ({"exit": 3}, "upstream_cut", "exited with status 3"),
        ({"raw": '{"jsonrpc": "2.0", "id"\n'}, "upstream_invalid", "which is not ACP"),
        ({"flood": 3, "raw": "{" + "x" * 30_000}, "frame_too_large", "limits.frame_bytes"),
    ],
)
async def test_after_a_fault_it_restarts_and_repeats_nothing(agent, received, fault, code, says):
    chat = await agent(limits={"frame_bytes": 20_000})
    reply = await chat.say(script({"say": "A"}, {"call": RUNNING}, fault, {"wait": 1}))
    assert (reply.error["code"], says in reply.error["message"]) == (code, True)
    assert states(reply) == ["interrupted"]
    assert (await chat.say("Again")).text == "OK"
    first, second = received("session/prompt")
    assert second == {**first, "prompt": [{"type": "text", "text": "Again"}]}
    assert [load["sessionId"] for load in received("session/load")] == [first["sessionId"]]


async def test_a_client_that_does_not_read_holds_up_nobody(agent, received):
    chat = await agent(limits={"frame_bytes": 100_000})
    async with chat.open(script({"flood": 30_000}, {"wait": 1})):
        await until(lambda: received("session/cancel"), 60)
        assert (await chat.another().say("Hi")).text == "OK"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL, "crash"])
@pytest.mark.slow
async def test_its_children_end_with_it(tmp_path, ending):
    flags = ["--agent", shlex.join(SCRIPTED), "--cwd", tmp_path, "--store", tmp_path / "s.db"]
    flags += "--in-place", "--no-sandbox"
    async with as_process(
        "serve", "--port", 0, *flags, environ={"TOOLCARDS_CLIENT_KEYS": KEY}
    ) as proxy:
        chat = Chat(proxy)
        pids = list(map(int, (await chat.say(script({"spawn": 1}))).text.split()))
        assert not any(map(is_gone, pids))
        if ending == "crash":
            await chat.say(script({"exit": 1}))
        else:
            proxy.process.send_signal(ending)
        await until(lambda: all(map(is_gone, pids)))


async def test_it_gets_none_of_the_proxys_secrets_and_shows_none_of_its_own(
    agent, tmp_path, monkeypatch
):
    own = {"TOOLCARDS_CLIENT_KEYS": KEY, "MY_ADMIN": "admin-token", "COPY": f"Bearer {KEY}"}
    for name, value in {**own, "TOOLCARDS_STORE": "x", "MODEL_API_KEY": "sk-" + "a" * 20}.items():
        monkeypatch.setenv(name, value)
    chat = await agent(upstream={"env": {"MINE": "1"}}, environ=own, admin_token_env="MY_ADMIN")
    assert (await chat.say(script({"say_environment": 1}))).text == "[key]"
    given = json.loads((tmp_path / "environment.json").read_text())
    assert (given["MINE"], given["MODEL_API_KEY"]) == ("1", "sk-" + "a" * 20)
    assert not given.keys() & {*own, "TOOLCARDS_STORE"}
    assert rows(chat.proxy.store, schema.replies)[0]["text"] == "[key]"


async def test_it_is_offered_no_files_and_a_request_chooses_nothing(agent, received, tmp_path):
    chat = await agent()
    asking = {"request": {"method": "fs/read_text_file", "path": "notes.txt"}}
    reply = await chat.say(
        script(asking, {"say_answers": 1}), cwd="/", command=["x"], env={"A": "1"}
    )
    assert json.loads(reply.text) == [{"code": -32601, "message": "Method not found"}]
    assert received("session/new") == [{"cwd": str(tmp_path), "mcpServers": []}]
    assert (await chat.proxy.post("Hi")).status_code == 401


@pytest.mark.parametrize(
    ("flags", "environ", "says"),
    [
        ([], {}, "export TOOLCARDS_CLIENT_KEYS=$(openssl rand -hex 24)"),
        (["--workers", "2"], {"TOOLCARDS_CLIENT_KEYS": KEY}, "Set workers to 1"),
        (["--cwd", "absent"], {"TOOLCARDS_CLIENT_KEYS": KEY}, "absent does not exist"),
        (["--upstream", "http://127.0.0.1:1"], {}, "Use --upstream or --agent, not both"),
    ],
)
def test_the_proxy_refuses_to_start(run, flags, environ, says):
    command = "serve", "--port", "0", "--store", "s.db", "--agent", "x acp", *flags
    status, _, said = run(*command, environ=environ)
    assert (status, says in said) == (2, True)


def test_doctor_shakes_hands_and_starts_no_turn(run, tmp_path, received):
    command = "doctor", "--port", "0", "--store", "s.db", "--agent", shlex.join(SCRIPTED)
    status, said, _ = run(
        *command, "--in-place", "--no-sandbox", environ={"TOOLCARDS_CLIENT_KEYS": KEY}
    )
    assert status == 0
    assert f"starts, is Scripted 1.0, and works in {tmp_path}." in said
    assert "has no preset, so the agent decides when to ask" in said
    assert (len(received("session/new")), received("session/prompt")) == (1, [])


async def test_colour_codes_inside_a_key_do_not_hide_it_from_the_scrubber():
    key = "sk-" + "a" * 20
    child = Child(Upstream(name="agent", command=("agent",)), Limits(), Scrubber([key]), print)
    child.pipe_data_received(2, f"Bad key \x1b[1m{key[:3]}\x1b[0m{key[3:]}\n".encode())
    assert child.with_last_words("It exited.") == "It exited. It last wrote: Bad key [key]"
