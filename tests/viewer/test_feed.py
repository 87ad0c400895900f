import asyncio
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

from tests.support import wire
from tests.support.backend import HANG
from tests.support.proxy import ADMIN_TOKEN, until
from tests.viewer.support import tool, watching, within, words


async def test_text_and_cards_arrive_while_the_reply_streams(proxy, backend):
    begin, finish = asyncio.Event(), asyncio.Event()
    ending = wire.done(1, "add(a=1)", "1"), "Then"
    backend.say("First 🍵", begin, wire.start(1, "add(a=1)"), finish, *ending)
    async with watching(proxy, "c") as feed, proxy.open(headers=within("c")):
        await until(lambda: feed.flow == (["First 🍵"], "open"))
        begin.set()
        await until(lambda: feed.flow == (["First 🍵", "[running]"], "open"))
        finish.set()
        await until(lambda: feed.flow == (["First 🍵", "[success]", "Then"], "done"))
    assert sum("0" in update["texts"] for update in feed.of("reply")) == 1


async def test_a_watcher_on_another_replica_follows_the_cards(launch, any_store, backend):
    serving, other = await launch(store=any_store), await launch(store=any_store)
    finish = asyncio.Event()
    backend.say("First", wire.start(1, "add(a=1)"), finish, wire.done(1, "add(a=1)", "1"), "Then")
    async with watching(other, "c") as feed, serving.open(headers=within("c")):
        await until(lambda: feed.flow == (["First", "[running]"], "open"))
        finish.set()
        await until(lambda: feed.flow == (["First", "[success]", "Then"], "done"))
        assert len(feed.of("changed")) > 1


async def test_other_conversations_only_say_that_something_changed(proxy, backend):
    async with watching(proxy, "mine") as feed:
        feed.events.clear()
        backend.say("Secret", tool("add"))
        await proxy.chat(headers=within("theirs"))
        await until(lambda: feed.of("changed"))
        await proxy.chat(headers=within("mine"))
        await until(lambda: feed.flow == (["OK"], "done"))
    assert len({update["id"] for update in feed.of("reply")}) == 1


async def test_a_call_that_the_client_ran_ends_with_its_next_request(proxy, backend):
    backend.say(wire.native_call("c1", "add", "{}"), finish="tool_calls")
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "3"}
    async with watching(proxy, "c") as feed:
        await proxy.chat(headers=within("c"))
        await until(lambda: feed.flow == (["[pending]"], "done"))
        messages = [wire.user("Hi"), wire.assistant(None, tool_calls=[call]), result]
        await proxy.chat(messages, headers=within("c"))
        calls = lambda: [call["state"] for one in feed.of("reply") for call in one["calls"]]  # noqa: E731
        await until(lambda: calls() == ["pending", "success"])


async def test_a_watcher_that_reads_nothing_holds_up_no_chat(proxy, backend):
    address = urlsplit(proxy.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = "GET /api/feed?conversation=c HTTP/1.1\r\nhost: localhost\r\n"
    writer.write(f"{head}x-api-key: {ADMIN_TOKEN}\r\n\r\n".encode())
    await reader.readuntil(b"changed")
    writer.transport.pause_reading()
    async with watching(proxy) as feed:
        for _ in range(3):  # together more than the sockets' buffers hold
            feed.events.clear()
            backend.say("x" * 3_000_000)
            assert len((await proxy.chat(headers=within("c"))).text) == 3_000_000
            await until(lambda: feed.events)
    writer.transport.abort()


async def test_the_feed_ends_cleanly_at_shutdown(proxy, caplog):
    async with watching(proxy) as feed:
        proxy.stop()
        await feed.reading
    await proxy.serving
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_each_choice_is_a_reply_of_its_own(proxy, backend):
    backend.say("One", wire.chunk({"content": "Two"}, index=1), HANG)
    async with watching(proxy, "c") as feed, proxy.open(headers=within("c"), n=2):
        texts = lambda: {one["id"]: words(one["texts"].get("0", "")) for one in feed.of("reply")}  # noqa: E731
        await until(lambda: list(texts().values()) == ["One", "Two"])


async def test_a_reply_stays_in_view_while_the_store_is_locked(proxy, backend):
    finish = asyncio.Event()
    backend.say("First", tool("add"), finish)
    with closing(sqlite3.connect(proxy.store)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        async with watching(proxy, "c") as feed, proxy.open(headers=within("c")) as chat:
            await until(lambda: feed.flow == (["First", "[success]"], "open"))
            finish.set()
            await chat.rest()
            holder.rollback()
            await until(lambda: feed.flow == (["First", "[success]"], "done"))
    assert not feed.of("gone")
