"""The commands, as a user types them."""

import asyncio
import json
import re
import socket

import pytest

from tests.support import wire
from tests.support.proxy import as_process
from tests.support.stores import rows, sql
from tests.support.wire import RECORDINGS, Stream, done, pick
from toolcards.demo.backend import demo_backend, recordings
from toolcards.process.serve import Server, address_of, bind
from toolcards.store import schema


@pytest.fixture
async def store(backend, launch, any_store):
    proxy = await launch(store=any_store)
    for user, name, result in (("u1", "first", "\x1b[2J[red]42"), ("u2", "second", "Error: no")):
        backend.say(done(1, f"{name}(a=1)", result), name)
        await proxy.chat(user=user, headers={"X-Conversation-Id": f"chat-{user}"})
    return any_store


def test_cards_lists_shows_and_exports(run, store):
    exported = [
        json.loads(line) for line in run("cards", "--store", store, "--jsonl")[1].splitlines()
    ]
    assert [pick(card, "name", "state", "user") for card in exported] == [
        ("second", "error", "u2"),
        ("first", "success", "u1"),
    ]
    for only in (("--tool", "first"), ("--state", "success"), ("--user", "u1")):
        listed = run("cards", "--store", store, *only)[1]
        assert [card["id"] in listed for card in exported] == [False, True]
        assert "\x1b" not in listed
    shown = run("cards", exported[1]["id"], "--store", store)[1]
    assert "first(a=1)" in shown
    assert shown.endswith("\n\\x1b[2J[red]42\n")


@pytest.mark.parametrize(
    "which", [("--user", "u1"), ("--conversation", "chat-u1"), ("--older-than", "30d")]
)
def test_prune_deletes_what_is_named(run, store, which):
    sql(store, "UPDATE toolcards_replies SET started_at = 1 WHERE user_id = 'u1'")
    assert run("prune", "--store", store, *which)[:2] == (0, "Deleted 1 reply and 1 call.\n")
    assert [card["name"] for card in rows(store, schema.cards)] == ["second"]
    assert [reply["text"] for reply in rows(store, schema.replies)] == ["second"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["prune"], "Say what to delete"),
        (["prune", "--user", ""], "Say what to delete"),
        (["prune", "--older-than", "30"], "such as 30d"),
        (["cards", "--store", "missing.db"], "no store at"),
        (["cards", "--store", "mysql://x"], "postgresql://"),
        (["cards", "--state", "eror"], "'error'"),
        (["serve"], "--upstream"),
        (["serve", "--config", "missing.toml"], "missing.toml"),
        (["replay", "missing.sse"], "missing.sse"),
        (["replay", "x", "--view", "markdwn"], "'markdown'"),
    ],
)
def test_a_mistake_gets_one_clear_line(run, args, cause):
    code, _, error = run(*args)
    assert (code, error.count("\n")) == (2, 1)
    assert cause in error


@pytest.mark.slow
async def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(AssertionError, match=f"{port}: the port is in use"):
            async with as_process("demo", "--port", port):
                pass


COMMANDS = "demo serve token cards usage changes prune replay doctor"


@pytest.mark.parametrize(
    "command", ["", *COMMANDS.split(), "connect", "connect librechat", "connect openwebui"]
)
def test_help_names_its_values_and_is_not_cut(run, command):
    status, text, _ = run(*command.split(), "--help")
    assert (status, re.findall(r"<\w+>|\w\.\.\.", text)) == (0, [])


def test_replay_prints_cards_or_a_view(run):
    code, out, _ = run("replay", RECORDINGS / "single.sse")
    assert (code, out.splitlines()[0]) == (0, "Let me add those up.19 + 23 is **42**.")
    assert "Adding 19 and 23" in out
    markdown = run("replay", RECORDINGS / "single.sse", "--view", "markdown")[1]
    assert "**✅ 1. add** done" in Stream(markdown.encode()).text


@pytest.mark.parametrize("kind", ["text", "utf-16", "json", "anthropic"])
def test_replay_reads_other_kinds_of_file(run, tmp_path, kind):
    text = "data: is a word " + done(1, "f()", "é")
    files = {
        "text": text.encode(),
        "utf-16": text.encode("utf-16"),
        "json": json.dumps({"choices": [{"message": {"content": text}}]}).encode(),
        "anthropic": b"".join(wire.anthropic_reply({"type": "text", "text": text})),
    }
    (tmp_path / "saved").write_bytes(files[kind])
    card = json.loads(run("replay", tmp_path / "saved", "--jsonl")[1])
    assert pick(card, "anchor", "result") == (16, "é")


@pytest.mark.parametrize("saved", ["Hello", '{"messages": []}', '[{"jsonrpc": "2.0"}]'])
def test_replay_says_when_it_took_a_file_for_text(run, tmp_path, saved):
    (tmp_path / "saved").write_text(saved)
    code, out, error = run("replay", tmp_path / "saved")
    assert (code, out.splitlines()[0], "read as plain text" in error) == (0, saved, True)
    assert run("replay", RECORDINGS / "single.sse")[2] == ""


@pytest.mark.parametrize("ending", ["", "data: [DONE]\n\n"])
def test_replay_refuses_a_stream_in_another_protocol(run, tmp_path, ending):
    (tmp_path / "saved").write_text('data: {"type":"text-delta","delta":"A"}\n\n' + ending)
    code, out, error = run("replay", tmp_path / "saved")
    assert (code, out, "none of the known protocols" in error) == (2, "", True)


def test_replay_says_when_a_stream_was_cut(run, tmp_path):
    (tmp_path / "cut").write_bytes(b"".join(wire.recording("slow")[:3]))
    code, out, error = run("replay", tmp_path / "cut")
    assert (code, "interrupted" in out, "before the reply was complete" in error) == (1, True, True)


async def test_every_demo_model_yields_cards_for_any_prompt(launch):
    listener, replayer = bind("127.0.0.1", 0), Server(demo_backend(pace=0))
    replaying = asyncio.create_task(replayer.serve([listener]))
    proxy = await launch({"url": f"{address_of(listener)}/v1"})
    models = [model["id"] for model in (await proxy.http.get("/v1/models")).json()["data"]]
    assert models == list(recordings())
    for model in models:
        stream = await proxy.chat("Anything", model=model)
        assert stream.cards
        assert "<tool" not in stream.text
    replayer.stop()
    await replaying


@pytest.mark.slow
async def test_the_demo_starts_says_what_to_run_and_stops():
    async with as_process("demo", "--port", 0) as demo:
        assert (await demo.chat(model="single")).cards[0]["state"] == "success"
        assert f"curl -N {demo.url}/v1/chat/completions" in "".join(demo.log)
        demo.process.terminate()
        assert await demo.process.wait() == 0
