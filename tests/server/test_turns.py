"""A turn and its approval, through crashes, attachments, races and other users."""

import asyncio
import gc
import signal
import tracemalloc
from types import SimpleNamespace

import pytest

from tests.backends.test_responses import message, response
from tests.openwebui.test_approvals import TOOLS, answered, pressed
from tests.support import wire
from tests.support.backend import HANG, Head
from tests.support.chat import Chat, blocks_in, states
from tests.support.proxy import as_process, until
from tests.support.stores import rows
from tests.support.wire import assistant, pick, user
from tests.viewer import agent
from tests.viewer.support import get
from toolcards.runs import activity
from toolcards.store import reads, schema

FILES = '<attached_files>\n<file type="file" id="f" url="f" name="a.csv"/>\n</attached_files>\n\n'
EXCERPTS = '### Task:\nUse this.\n<context>\n<source id="1">1,2</source>\n</context>\n'


@pytest.fixture
async def chat(launch, backend):
    backend.responder = agent.respond
    return Chat(await launch(agent.UPSTREAM))


async def admin(chat, card, decision):
    route = f"/api/calls/{card['id']}/answer?decision={decision}"
    return (await chat.proxy.http.post(route)).status_code


@pytest.mark.parametrize("has_ids", [True, False])
async def test_an_attachment_in_open_webui_changes_no_answer_and_no_session(chat, backend, has_ids):
    async def send(messages, own, follows=""):
        ids = {"x-message-id": own, "x-parent-message-id": follows} if has_ids else {}
        return await chat.proxy.chat(messages, "/openwebui/v1", chat.headers | ids, tools=TOOLS)

    backend.responder = lambda seen: agent.respond(_with_last_words(seen))
    first = await send([user(f"{EXCERPTS}{FILES}Hi")], "m1")
    history = [user(f"{FILES}Hi"), assistant(first.text)]
    asking = await send([*history, user(f"{EXCERPTS}run ls")], "m2", "m1")
    history += user("run ls"), *answered(asking, pressed("Allow"))
    ran = await send([*history, user(EXCERPTS)], "m2", "m1")
    await send([*history, assistant(ran.text), user(f"{EXCERPTS}Thanks")], "m3", "m2")
    assert (agent.answers(backend), len(agent.threads(backend))) == ([[True]], 1)
    assert [row["prompt"] for row in rows(chat.proxy.store, schema.replies)] == [
        "Hi",
        "run ls",
        "Thanks",
    ]


def _with_last_words(seen):
    body = seen.body
    if isinstance(said := body["messages"][-1].get("content"), str):
        body["messages"][-1]["content"] = said.rpartition("\n")[2]
    return SimpleNamespace(body=body)


@pytest.mark.slow
async def test_after_a_crash_the_history_has_the_calls_that_ran(proxy, backend):
    backend.say("Working.", wire.done(1, "migrate()", "migrated"), wire.start(2, "wait()"), HANG)
    flags, headers = ("--upstream", backend.url, "--port", 0), {"x-conversation-id": "c"}
    async with (
        as_process("serve", *flags, "--store", proxy.store) as doomed,
        doomed.open("Go", headers=headers),
    ):
        await until(lambda: len(rows(proxy.store, schema.cards)) == 2)
        doomed.process.send_signal(signal.SIGKILL)
    await until(lambda: rows(proxy.store, schema.replies)[0]["state"] == "interrupted")
    await proxy.chat([user("Go"), user("Again")], headers=headers)
    assert [one["role"] for one in backend.messages] == ["user", "assistant", "user"]
    assert "migrated" in backend.messages[1]["content"]


async def test_what_ran_after_the_admins_answer_opens_the_next_reply(chat, backend):
    (card,) = (await chat.say("run ls")).cards
    assert await admin(chat, card, "yes") == 200
    reply = await chat.say("Thanks")
    assert reply.text.split("\n\n") == [
        "*The admin allowed the call of `Bash`, and it ran.*",
        "Resumed.",
        "OK",
    ]
    assert (states(reply), len(agent.threads(backend))) == (["success"], 1)
    await chat.say("More")
    said = [m["content"] for m in backend.messages if m["role"] != "user"]
    assert (said, len(agent.threads(backend))) == (["May I?", "Ran", "Resumed.", "OK"], 1)


@pytest.mark.parametrize("word", ["yes please", "ok", "y", "Yes!", " APPROVE. ", "Please allow"])
async def test_ordinary_words_allow(chat, backend, word):
    await chat.say("run ls")
    await chat.say(word)
    assert agent.answers(backend) == [[True]]


async def test_always_is_one_command_of_one_user_and_can_be_revoked(chat, backend):
    grant = (await chat.say("run rm -f tmp.log")).cards[0]
    assert "this exact command, for you in this conversation" in chat.messages[-1]["content"]
    await chat.say("always")
    assert states(await chat.say("run rm -f tmp.log")) == ["success"]
    assert pick(rows(chat.proxy.store, schema.cards)[-1], "decided_by", "grant_id") == (
        "always",
        grant["id"],
    )
    stranger = Chat(chat.proxy)
    stranger.headers = {**chat.headers, "x-user-id": "other"}
    for asker, command in (
        (chat, "rm -rf README.md"),
        (stranger, "rm -f tmp.log"),
        (chat.another(), "rm -f tmp.log"),
    ):
        assert blocks_in((await asker.say(f"run {command}")).text) == [command]
    assert [one["id"] for one in (await get(chat.proxy, "now"))["grants"]] == [grant["id"]]
    assert (await chat.proxy.http.post(f"/api/calls/{grant['id']}/revoke")).status_code == 200
    assert blocks_in((await chat.say("run rm -f tmp.log")).text) == ["rm -f tmp.log"]
    assert agent.answers(backend) == [[True], [True]]


async def test_an_always_that_loses_a_race_changes_nothing(chat, launch):
    other = Chat(await launch(agent.UPSTREAM))
    for _ in range(10):
        chat = chat.another()
        (card,) = (await chat.say("run ls")).cards
        refused, always = await asyncio.gather(
            admin(chat, card, "no"), admin(other, card, "always")
        )
        assert sorted((refused, always)) == [200, 409]
        assert bool(blocks_in((await chat.say("run ls")).text)) == (always == 409)


async def test_an_answer_that_the_backend_turned_away_is_not_spent(chat, backend):
    await chat.say("run ls; pwd")
    await chat.say("yes")
    backend.send(Head(429, "text/plain"), b"Busy")
    assert (await chat.post("yes")).status_code == 429
    assert [card["approval"] for card in rows(chat.proxy.store, schema.cards)] == ["asked"] * 2
    assert blocks_in((await chat.say("no")).text) == ["ls"]
    await chat.say("yes")
    assert agent.answers(backend)[-1] == [True, False]


async def test_a_waiting_approval_holds_little_whatever_its_history(chat, monkeypatch, backend):
    monkeypatch.setattr(
        activity, "_LARGEST_REBUILD", 0
    )  # the viewer's copies have a bound of their own

    async def ask():
        messages = [user("x" * 1_000_000), assistant("OK"), user("run ls")]
        assert (await chat.proxy.chat(messages)).cards[0]["approval"] == "asked"
        backend.requests.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    await ask()
    tracemalloc.start()
    try:
        held = [await ask() for _ in range(6)]
    finally:
        tracemalloc.stop()
    assert (held[-1] - held[0]) / 5 < 64 * 1024


@pytest.mark.slow
async def test_a_backend_with_its_own_memory_costs_the_last_turns_until_it_branches(
    launch, backend, monkeypatch
):
    backend.responder = lambda seen: response(message(f"Reply {len(backend.requests)}"))
    chat, loaded, real = Chat(await launch({"api": "responses"})), [], reads.recall

    def counting(connection, **named):
        loaded.append(len(found := real(connection, **named)))
        return found

    monkeypatch.setattr(reads, "recall", counting)
    for number in range(120):
        await chat.say(f"Ask {number}")
    assert (max(loaded), len(backend.requests[-1].body["input"])) == (2, 1)
    backend.send(Head(404, "text/plain"), b"Response with id 'x' not found.")
    await chat.say("Lost")
    assert len(backend.requests[-1].body["input"]) == 241
    chat.messages[-20]["content"] = "Edited"
    await chat.say("Last")
    assert len(backend.requests[-1].body["input"]) == 243
