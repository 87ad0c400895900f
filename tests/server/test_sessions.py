"""The backend remembers the conversation that the user sees, judged by the session it is given."""

import asyncio
import shutil

import pytest

from tests.support import wire
from tests.support.backend import HANG, Head, saying
from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import assistant, done, start, user
from toolcards.store import schema

CHAT = "/openwebui/v1"


@pytest.fixture(autouse=True)
def echo(backend):
    backend.responder = lambda seen: saying(f"Re: {seen.body['messages'][-1]['content']}")


def said(*prompts):
    """These turns with their replies, the last one still without."""
    turns = [[user(prompt), assistant(f"Re: {prompt}")] for prompt in prompts]
    return [message for turn in turns for message in turn][:-1]


async def ask(proxy, messages, conversation="c", base=CHAT, **more):
    headers = {"x-conversation-id": conversation, **more.pop("headers", {})}
    return await proxy.post(messages, base, headers, **more)


def sessions(backend):
    """Each request's session, numbered in the order of first use."""
    ids = [seen.headers["x-session-id"] for seen in backend.requests]
    return [list(dict.fromkeys(ids)).index(one) for one in ids]


async def test_edit_and_regenerate_branch_across_replicas(launch, backend, any_store):
    one, two = await launch(store=any_store), await launch(store=any_store)
    chats = [
        said("a"),
        said("a", "b"),
        said("a", "edited"),
        said("a", "edited", "c"),
        said("a", "b", "d"),
        said("a", "b", "d"),
        said("first edited"),
        said("first edited", "e"),
    ]
    for number, messages in enumerate(chats):
        await ask((one, two)[number % 2], messages)
    assert sessions(backend) == [0, 0, 1, 1, 0, 2, 3, 3]
    assert backend.requests[0].headers["x-session-id"] == "c"
    assert [seen.body["messages"] for seen in backend.requests] == chats


@pytest.mark.parametrize("trimmed", [1, 2, 4])
async def test_a_trimmed_history_continues(proxy, backend, trimmed):
    for count in (1, 2, 3):
        await ask(proxy, said(*"abc"[:count]))
    await ask(proxy, said(*"abcd")[trimmed:])
    assert sessions(backend) == [0, 0, 0, 0]


@pytest.mark.parametrize("changed", [0, 1, 3])
async def test_a_message_that_was_changed_in_place_branches(proxy, backend, changed):
    for count in (1, 2):
        await ask(proxy, said(*"ab"[:count]))
    messages = said(*"abc")
    messages[changed]["content"] = "Changed"
    await ask(proxy, messages)
    assert sessions(backend) == [0, 0, 1]


async def test_two_branches_that_end_alike_are_told_apart(proxy, backend):
    for messages in (said("a"), said("a", "z"), said("b"), said("b", "z"), said("a", "z", "c")):
        await ask(proxy, messages)
    assert sessions(backend)[-1] != sessions(backend)[3]


async def test_a_fork_another_model_and_another_user_have_sessions_of_their_own(proxy, backend):
    await ask(proxy, said("a"))
    await ask(proxy, said("a", "b"), conversation="fork")
    await ask(proxy, said("a", "b"), model="other")
    await ask(proxy, said("a", "b"), headers={"x-user-id": "u2"})
    await ask(proxy, said("a", "b"))
    assert sessions(backend) == [0, 1, 2, 3, 0]


async def test_of_turns_that_come_at_once_one_continues(launch, backend, any_store):
    proxies = [await launch(store=any_store), await launch(store=any_store)] * 2
    await ask(proxies[0], said("a"))
    await asyncio.gather(*(ask(proxy, said("a", str(n))) for n, proxy in enumerate(proxies)))
    assert sorted(sessions(backend)) == [0, 0, 1, 2, 3]


async def test_a_turn_that_was_turned_away_leaves_its_session_as_it_was(proxy, backend):
    await ask(proxy, said("a"))
    for status in (429, 500):
        backend.send(Head(status))
        assert (await ask(proxy, said("a", "b"))).status_code == status
    await ask(proxy, said("a", "b"))
    assert sessions(backend) == [0, 0, 0, 1]


async def test_a_request_that_the_proxy_refuses_takes_no_turn(launch, backend):
    proxy = await launch({"api": "anthropic"})
    backend.responder = lambda seen: wire.anthropic_reply({"type": "text", "text": "OK"})
    assert (await ask(proxy, said("a"), n=2)).status_code == 400
    await until(lambda: not rows(proxy.store, schema.replies))
    await ask(proxy, said("a"))
    assert backend.requests[0].headers["x-session-id"] == "c"


async def test_a_caller_who_sends_only_the_new_message_continues_in_turn(proxy, backend):
    go_on = asyncio.Event()
    backend.say("First", go_on)
    first = asyncio.create_task(ask(proxy, said("a"), base="/v1"))
    await until(lambda: backend.requests)
    second = asyncio.create_task(ask(proxy, said("b"), base="/v1"))

    async def both_open():
        return await proxy.metric("toolcards_streams_open") == 2

    await until(both_open)
    assert len(backend.requests) == 1
    go_on.set()
    await asyncio.gather(first, second)
    assert sessions(backend) == [0, 0]


async def test_a_session_that_the_caller_chose_is_never_branched(proxy, backend):
    for messages in (said("a"), said("edited")):
        await ask(proxy, messages, headers={"x-session-id": "mine"})
    assert [seen.headers["x-session-id"] for seen in backend.requests] == ["mine", "mine"]


async def test_a_chat_from_before_sessions_were_stored_goes_on(launch, backend, tmp_path):
    store = str(shutil.copy(wire.DATA / "stores/0001.db", tmp_path))
    newest = [row for row in rows(store, schema.replies) if row["conversation"] == "first"][-1]
    proxy = await launch(store=store)
    caller = {"Authorization": "Bearer fixture", "X-User-Id": "u1"}
    history = [user(newest["prompt"]), assistant(newest["text"])]
    for prompt in ("Next", "Edited"):
        await ask(proxy, [*history, user(prompt)], "first", headers=caller, model=newest["model"])
    assert backend.requests[0].headers["x-session-id"] == f"first.{newest['scope'][:16]}"
    assert sessions(backend) == [0, 1]


async def test_a_turn_can_finish_without_its_client(launch, backend):
    proxy, go_on = await launch({"on_disconnect": "finish"}), asyncio.Event()
    backend.say("A", start(1, "f()"), go_on, done(1, "f()", "r"), "B")
    async with proxy.open() as live:
        await live.until(lambda stream: stream.cards)
    assert await proxy.metric("toolcards_streams_open") == 1
    go_on.set()
    await until(lambda: proxy.metric('toolcards_streams_total{outcome="done",view="cards"}'))
    assert wire.pick(rows(proxy.store, schema.replies)[0], "text", "state") == ("AB", "done")
    assert rows(proxy.store, schema.cards)[0]["result"] == "r"


async def test_a_turn_without_its_client_has_a_time_limit(launch, backend):
    proxy = await launch({"on_disconnect": "finish"}, limits={"finish_seconds": 0.1})
    backend.say(start(1, "f()"), HANG)
    async with proxy.open() as live:
        await live.until(lambda stream: stream.cards)
    await backend.requests[0].ended.wait()
    await until(lambda: proxy.metric('toolcards_streams_total{outcome="client_left",view="cards"}'))
    assert "limits.finish_seconds" in rows(proxy.store, schema.replies)[0]["error"]
