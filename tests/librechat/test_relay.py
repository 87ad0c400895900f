"""Results on their way from the backend to LibreChat's MCP calls."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.librechat.client import (
    RED,
    answer_in,
    arguments_of,
    asking,
    calls_in,
    listed,
    messages_in,
    names_in,
    nth_call,
    official_client,
    recorded,
    result_of,
    rpc,
    start_call,
    text_of,
)
from tests.support import wire
from tests.support.backend import CUT, HANG
from tests.support.proxy import as_process, until
from tests.support.stores import rows
from tests.support.wire import done, start
from toolcards.clients.librechat import relay
from toolcards.clients.librechat import response as relay_stream
from toolcards.model.cards import INTERRUPTED, NO_RESULT, NOT_RUN
from toolcards.store import schema


def waiting_calls():
    """How many tasks of the proxies in this process are inside the relay."""

    def is_waiting(step):
        while step is not None and hasattr(step, "cr_code"):
            if step.cr_code is relay.Relay.result.__code__:
                return True
            step = step.cr_await
        return False

    return sum(is_waiting(task.get_coro()) for task in asyncio.all_tasks())


def call_for(card_id):
    return {"function": {"name": "tool", "arguments": f'{{"_id": "{card_id}"}}'}}


@pytest.fixture(params=["one proxy", "two proxies"])
async def pair(request, launch, any_store):
    """The proxy that gets the chat, and the one that gets the MCP calls."""
    chat = await launch(store=any_store)
    return chat, chat if request.param == "one proxy" else await launch(store=any_store)


async def test_a_card_that_went_without_its_name_says_that_the_list_has_changed(pair, backend):
    chat, mcp = pair
    hello = await mcp.http.send(
        rpc(mcp, "initialize", **recorded("mcp-requests")[0]["body"]["params"])
    )
    assert answer_in(hello.content)["capabilities"]["tools"] == {"listChanged": True}
    await listed(mcp)  # so that no new name is introduced for a while
    backend.say(done(1, "novel()", "1"), done(2, "add()", "2"), done(3, "oauth()", "3"))
    stream = await chat.chat(**asking("add"))
    assert names_in(stream) == ["tool", "add", "tool"]
    answers = [await (await start_call(mcp, call)).aread() for call in calls_in(stream)]
    assert [[one.get("method") for one in messages_in(raw)] for raw in answers] == [
        ["notifications/tools/list_changed", None],
        [None],
        [None],
    ]
    assert "novel" in await listed(mcp)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_lists_tools_and_gets_results(proxy, backend, mode):
    backend.say(done(1, "add(a=1)", "2"), done(2, "add(a=x)", "Error: no number"))
    good, bad = calls_in(await proxy.chat(**asking("add")))
    async with official_client(proxy, mode=mode) as client:
        assert {"tool", "add"} <= {tool.name for tool in (await client.list_tools()).tools}
        results = [await client.call_tool("add", arguments_of(call)) for call in (good, bad)]
    said = [(result.content[0].text, result.is_error) for result in results]
    assert said == [("2", False), (RED + "Error: no number", True)]


async def test_librechats_recorded_mcp_session_is_served(proxy):
    responses = [
        await proxy.http.post("/mcp", json=request["body"], headers=request["headers"])
        for request in recorded("mcp-requests")
    ]
    assert [response.status_code for response in responses] == [200, 202, 200, 200, 200]
    assert await text_of(responses[-1]) == relay.UNKNOWN


async def test_overlapping_cards_finish_independently(pair, backend):
    chat, mcp = pair
    fast, slow = asyncio.Event(), asyncio.Event()
    backend.say(
        *(start(1, "sleep()"), start(2, "add()"), fast, done(2, "add()", "2")),
        *(slow, done(1, "sleep()", "Slept"), HANG),
    )
    async with chat.open(**asking("sleep", "add")) as live:
        first, second = [await start_call(mcp, await nth_call(live, n)) for n in (1, 2)]
        await until(lambda: waiting_calls() == 2)
        fast.set()
        assert await text_of(second) == "2"
        assert waiting_calls() == 1
        slow.set()
        assert await text_of(first) == "Slept"


async def test_a_result_is_kept_for_a_call_that_comes_late_or_twice(pair, backend):
    chat, mcp = pair
    go_on = asyncio.Event()
    backend.say(done(1, "add()", "early"), go_on, done(2, "add()", "late"))
    async with chat.open(**asking("add")) as live:
        assert await result_of(mcp, await nth_call(live, 1)) == "early"
        go_on.set()
        calls = calls_in(await live.rest())
    assert [await result_of(mcp, call) for call in calls * 2] == ["early", "late"] * 2


async def test_stop_releases_the_waiting_call(pair, backend):
    chat, mcp = pair
    backend.say(start(1, "sleep()"), HANG)
    async with chat.open(**asking("sleep")) as live:
        waiting = await start_call(mcp, await nth_call(live, 1))
    assert await text_of(waiting) == RED + INTERRUPTED
    await backend.requests[0].ended.wait()


async def test_a_pending_card_is_released_at_the_end_as_not_run(pair, backend):
    chat, mcp = pair
    go_on = asyncio.Event()
    backend.say('<tool>{"name": "add", "input": {"a": 1}}</tool>', go_on)
    async with chat.open(**asking("add")) as live:
        waiting = await start_call(mcp, await nth_call(live, 1))
        go_on.set()
        assert await text_of(waiting) == RED + NOT_RUN


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (CUT, "upstream_cut"),
        (HANG, "upstream_silent"),
        (wire.frame({"error": {"message": "Boom"}}), "upstream_error"),
        (b"data: {not json\n\n", "upstream_invalid"),
    ],
)
async def test_an_upstream_fault_releases_the_waiting_call(launch, backend, ending, code):
    proxy = await launch(limits={"upstream_silence_seconds": 0.3} if ending is HANG else {})
    go_on = asyncio.Event()
    backend.send(wire.ROLE, start(1, "sleep()"), go_on, ending)
    async with proxy.open(**asking("sleep")) as live:
        waiting = await start_call(proxy, await nth_call(live, 1))
        go_on.set()
        assert (await live.rest()).error["code"] == code
    assert await text_of(waiting) == RED + INTERRUPTED
    assert waiting_calls() == 0


async def test_an_error_frame_waits_until_librechat_has_called_for_the_results(
    pair, backend, monkeypatch
):
    monkeypatch.setattr(relay_stream, "COLLECTION_SECONDS", 600)
    chat, mcp = pair
    await listed(chat)
    backend.send(wire.ROLE, done(1, "add()", "2"), "Held <to", CUT)
    async with chat.open(**asking("add")) as live:
        stream = await live.until(lambda stream: stream.text == "Held <to")
        assert stream.error is None
        assert await result_of(mcp, calls_in(stream)[0]) == "2"
        assert (await live.rest()).error["code"] == "upstream_cut"


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (['<tool>{"name":"add","status":"success","result":{"sum":3}}</tool>'], '{"sum":3}'),
        (["<tool>\nname: add\nargs: {}\nstatus: error\n</tool>"], RED + "The call failed."),
        (['```json\n{"tool_call": {"name": "add", "input": {}}}\n```\n'], RED + NOT_RUN),
        (['<details type="tool_calls" done="true" id="1" name="add" result="3">\n</details>'], "3"),
        (
            [
                wire.frame(
                    {"tool": "add", "toolCallId": "1", "status": status}, "hermes.tool.progress"
                )
                for status in ("running", "completed")
            ],
            NO_RESULT,
        ),
        ([done(1, "add(a=\ud83d)", "half \ud83d")], "half \ufffd"),
    ],
)
async def test_every_dialect_gives_one_call_and_its_result(proxy, backend, reply, result):
    backend.say(*reply)
    stream = await proxy.chat(**asking("add"))
    assert (names_in(stream), stream.text.strip()) == (["add"], "")
    assert await result_of(proxy, calls_in(stream)[0]) == result


async def test_a_result_is_cut_to_what_librechat_reads(proxy, backend):
    backend.say(done(1, "add()", "x" * 600_000))
    (call,) = calls_in(await proxy.chat(**asking("add")))
    assert await result_of(proxy, call) == "x" * 500_000 + "… (100,000 more characters)"


async def test_unknown_ids_and_cards_of_other_views_get_one_answer(proxy, backend, monkeypatch):
    monkeypatch.setattr(relay, "ARRIVAL_SECONDS", 0.05)
    backend.say(done(1, "add()", "secret"))
    (card,) = (await proxy.chat()).cards
    for card_id in (card["id"], "call_tc_" + "0" * 24, "' OR 1=1", ""):
        assert await result_of(proxy, call_for(card_id)) == relay.UNKNOWN
    for params in ({}, {"arguments": {"_id": {"a": 1}}}):
        response = await proxy.http.send(rpc(proxy, "tools/call", name="tool", **params))
        assert await text_of(response) == relay.UNKNOWN


async def test_a_waiting_call_gets_keep_alives_and_ends_when_its_caller_leaves(launch, backend):
    proxy = await launch(limits={"heartbeat_seconds": 0.02})
    backend.say(start(1, "sleep()"), HANG)
    async with proxy.open(**asking("sleep")) as live:
        waiting = await start_call(proxy, await nth_call(live, 1))
        pieces = waiting.aiter_bytes()
        assert (await anext(pieces)).startswith(b":")
        await until(lambda: waiting_calls() == 1)
        await pieces.aclose()
        await waiting.aclose()
        await until(lambda: waiting_calls() == 0)


@pytest.mark.parametrize("stopped", ["chat", "mcp"])
async def test_a_proxy_that_stops_answers_the_waiting_call(pair, backend, stopped):
    chat, mcp = pair
    backend.say(start(1, "sleep()"), HANG)
    async with chat.open(**asking("sleep")) as live:
        waiting = await start_call(mcp, await nth_call(live, 1))
        await until(waiting_calls)
        for _ in range(2):
            (chat if stopped == "chat" else mcp).stop()
        assert (await text_of(waiting)).startswith(RED)


async def test_a_draining_proxy_still_delivers_a_result(pair, backend):
    chat, mcp = pair
    go_on = asyncio.Event()
    backend.say(start(1, "sleep()"), go_on, done(1, "sleep()", "Slept"))

    async def draining():
        return (await mcp.http.get("/readyz")).status_code == 503

    async with chat.open(**asking("sleep")) as live:
        waiting = await start_call(mcp, await nth_call(live, 1))
        mcp.stop()
        await until(draining)
        go_on.set()
        assert await text_of(waiting) == "Slept"


@pytest.mark.slow
async def test_a_call_is_released_when_the_replica_with_its_reply_is_killed(
    launch, backend, any_store
):
    survivor = await launch(store=any_store)
    backend.say(done(1, "add()", "2"), start(2, "sleep()"), HANG)
    flags = "--upstream", backend.url, "--port", 0, "--store", any_store
    options = asking("add", "sleep", message_id="m1")
    async with as_process("serve", *flags) as doomed, doomed.open(**options) as live:
        waiting = await start_call(survivor, await nth_call(live, 2))
        await until(lambda: len(rows(any_store, schema.cards)) == 2)
        doomed.process.kill()
        assert await text_of(waiting) == RED + INTERRUPTED
        assert await result_of(survivor, await nth_call(live, 1)) == "2"
    assert (await survivor.post(**options)).status_code == 409


@pytest.mark.slow
async def test_one_process_relays_and_refuses_retries_while_its_store_is_locked(proxy, backend):
    await listed(proxy)
    go_on = asyncio.Event()
    backend.say(start(1, "novel()"), go_on, done(1, "novel()", "One"), done(2, "add()", "Two"))
    with closing(sqlite3.connect(proxy.store)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        async with proxy.open(**asking("add", message_id="m1")) as live:
            waiting = await start_call(proxy, await nth_call(live, 1))
            go_on.set()
            assert await text_of(waiting) == "One"
            stream = await live.rest()
        assert names_in(stream) == ["tool", "add"]
        assert await result_of(proxy, calls_in(stream)[1]) == "Two"
        assert (await proxy.post(**asking("add", message_id="m1"))).status_code == 409
        assert "novel" in await listed(proxy)


async def test_the_relay_needs_a_client_key_where_the_proxy_has_them(launch):
    proxy = await launch(environ={"TOOLCARDS_CLIENT_KEYS": "k1"})
    assert (await proxy.http.send(rpc(proxy, "ping"))).status_code == 401
    assert (await proxy.http.send(rpc(proxy, "ping", {"authorization": "Bearer k1"}))).is_success
