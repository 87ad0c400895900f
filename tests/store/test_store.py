"""What is kept, on both databases."""

import asyncio
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.history.test_repairs import call, calling, result
from tests.support import wire
from tests.support.proxy import as_process, until
from tests.support.stores import rows, sql
from tests.support.wire import assistant, done, pick, start, user
from toolcards.store import schema, writes
from toolcards.store.database import StoreError, open_engine


def test_the_migrations_build_the_schema(any_store):
    engine = open_engine(any_store)
    with engine.connect() as connection:
        options = {"version_table": schema.VERSION_TABLE, "compare_type": False}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == schema.VERSION
        assert compare_metadata(context, schema.metadata) == []
    engine.dispose()


async def test_a_call_is_stored_whole_by_the_time_its_reply_ends(backend, launch, any_store):
    proxy, go = await launch(store=any_store), asyncio.Event()
    usage = wire.frame({"choices": [], "usage": {"total_tokens": 7}})
    backend.send("é", start(9, "f(a=1)"), go, done(9, "f(a=1)", "r"), wire.STOP, usage, wire.DONE)
    headers = {"X-Session-Id": "chat", "Authorization": "Bearer sk-private"}
    began = time.time()
    async with proxy.open("Go", headers=headers, user="u") as live:
        await until(lambda: rows(any_store, schema.cards))
        go.set()
        card_id = (await live.until(lambda stream: stream.finishes)).cards[0]["id"]
        [card], [reply] = rows(any_store, schema.cards), rows(any_store, schema.replies)
    wanted = {"id": card_id, "tool_use_id": "9", "conversation": "chat", "model": "m", "name": "f"}
    wanted |= {"call_text": "f(a=1)", "input": {"a": 1}, "result": "r", "state": "success"}
    assert card.items() >= {**wanted, "anchor": 1, "dialect": "mindroom"}.items()
    assert began <= card["started_at"] < card["started_at"] + card["duration"] <= time.time()
    assert pick(reply, "text", "state", "user_id", "usage") == (
        "é",
        "done",
        "u",
        {"total_tokens": 7},
    )
    assert "sk-private" not in str((card, reply))


async def test_any_text_survives(backend, launch, any_store):
    proxy, odd = await launch(store=any_store), "a\0b\uffff0'; DROP TABLE x; %s :p \\u0000"
    backend.say(odd, done(1, f"f{odd}(x={odd})", odd))
    await proxy.chat(f"{odd}\n", model=odd)
    await proxy.chat([user(odd), assistant(odd), user("Next")])
    tag = done(1, f"f{odd}(x={odd})", odd).replace("'", "&#x27;")
    assert backend.messages[1] == assistant(odd + tag)


async def test_a_clients_call_is_observed_and_its_result_filled_in(backend, launch, any_store):
    proxy = await launch(store=any_store)
    backend.say(wire.native_call("call_0", "mine", '{"a":1}'), finish="tool_calls")
    assert (await proxy.chat("Go")).cards == []
    [card] = rows(any_store, schema.cards)
    assert pick(card, "tool_use_id", "state", "dialect") == ("call_0", "pending", "client")
    await proxy.chat(
        [user("Go"), calling(call("call_0", "mine", '{"a":1}')), result("call_0", "5")]
    )
    [card] = rows(any_store, schema.cards)
    assert pick(card, "state", "result") == ("success", "5")
    assert len({reply["conversation"] for reply in rows(any_store, schema.replies)}) == 1


async def test_a_store_from_a_newer_version_is_refused_untouched(any_store):
    open_engine(any_store).dispose()
    sql(any_store, f"UPDATE {schema.VERSION_TABLE} SET version_num = '0999'")
    with pytest.raises(StoreError, match="format 0999, from a newer Toolcards"):
        open_engine(any_store)


async def test_retention_deletes_only_what_is_old_and_only_when_set(backend, launch, any_store):
    proxy = await launch(store=any_store)
    for name in ("old", "new"):
        backend.say(done(1, f"{name}()", "r"), name)
        await proxy.chat()
    sql(any_store, "UPDATE toolcards_replies SET started_at = 1 WHERE text = 'old'")
    await (await launch(store=any_store)).chat()
    assert len(rows(any_store, schema.cards)) == 2
    await launch(store=any_store, retention_days=30)
    await until(lambda: len(rows(any_store, schema.cards)) == 1)
    assert rows(any_store, schema.cards)[0]["name"] == "new"


async def test_text_chunks_cost_no_writes_and_replies_share_commits(backend, proxy, monkeypatch):
    batches, save, go = [], writes.save, asyncio.Event()
    monkeypatch.setattr(writes, "save", lambda c, r, k: (batches.append(len(r)), save(c, r, k)))
    for _ in range(20):
        backend.say(*["word "] * 50, go)
    chats = asyncio.gather(*(proxy.chat() for _ in range(20)))
    await until(lambda: len(backend.requests) == 20)
    go.set()
    await chats
    assert sum(batches) == 20
    assert max(batches) > 1


async def test_a_second_proxy_leaves_running_cards_alone(backend, launch, any_store):
    proxy = await launch(store=any_store)
    backend.say(start(1, "f()"), asyncio.Event())
    async with proxy.open():
        await until(lambda: rows(any_store, schema.cards))
        await launch(store=any_store)
        assert rows(any_store, schema.cards)[0]["state"] == "running"


@pytest.mark.slow
async def test_cards_that_a_crash_left_running_become_interrupted(backend, launch, tmp_path):
    store = str(tmp_path / "store.db")
    backend.say("A", start(1, "f()"), asyncio.Event())
    command = ("serve", "--upstream", backend.url, "--port", 0, "--store", store)
    async with as_process(*command) as doomed, doomed.open():
        await until(lambda: rows(store, schema.cards))
        doomed.process.kill()
        await doomed.process.wait()
    await launch()
    assert rows(store, schema.cards)[0]["state"] == "interrupted"
    assert pick(rows(store, schema.replies)[0], "state", "text") == ("interrupted", "A")
