"""What long replies, outages and pruning cost, counted in rows and bytes."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial
from itertools import count

import pytest

from tests.store.direct import card_row, finish, opened, reply_row
from tests.support.proxy import until
from tests.support.stores import rows
from toolcards.history.memory import Wanted
from toolcards.model.limits import MIB
from toolcards.store import prune, queue, schema, writes
from toolcards.store.database import open_engine


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "store.db")


async def make_calls(store, reply_id, calls, text="word " * 100):
    """Commits each call's start and end, with `text` before it. Returns the finished cards."""
    cards = [card_row(reply_id, index, "r" * 500) for index in range(calls)]
    for index, finished in enumerate(cards):
        so_far = partial(reply_row, reply_id, text=text * (index + 1))
        for row in (card_row(reply_id, index), finished):
            store.queue.save(reply_id, so_far, [row], ended=False)
            await store.queue.flush()
    return cards


async def test_writes_grow_in_step_with_the_calls(path, monkeypatch):
    save, text, card_rows = writes.save, [], []

    def counting(connection, replies, cards):
        text.extend(len(reply.text) for reply in replies)
        card_rows.extend(cards)
        save(connection, replies, cards)

    monkeypatch.setattr(writes, "save", counting)
    async with opened(path) as store:
        cards = await make_calls(store, "long", 400)
        finish(store, "long", cards, text="word " * 40_000)
    assert len(card_rows) == 800
    # Written at every commit, it would be 400 times its length.
    assert sum(text) < 25 * 200_000
    assert [len(reply["text"]) for reply in rows(path, schema.replies)] == [200_000]
    assert {card["state"] for card in rows(path, schema.cards)} == {"success"}


async def test_a_late_card_waits_for_company_and_holds_up_no_other(path, monkeypatch):
    monkeypatch.setattr(queue, "_GATHER_SECONDS_PER_CARD", 1)
    monkeypatch.setattr(queue, "_LONGEST_GATHER_SECONDS", 3600)
    async with opened(path) as store:
        store.queue.save("long", partial(reply_row, "long"), [card_row("long", 2000)], ended=False)
        await asyncio.sleep(0.2)
        assert rows(path, schema.cards) == []
        store.queue.save("new", partial(reply_row, "new"), [card_row("new", 0)], ended=False)
        await until(lambda: len(rows(path, schema.cards)) == 2)


async def test_an_open_reply_has_its_cards_and_most_of_its_text(any_store):
    async with opened(any_store) as store:
        await make_calls(store, "short", 8)
        await make_calls(store, "long", 30, "x" * 100_000)
        short, long = (len(reply["text"]) for reply in rows(any_store, schema.replies))
        assert (short, len(rows(any_store, schema.cards))) == (4000, 38)
        assert long >= 0.8 * 3_000_000


async def test_a_change_beside_the_text_is_written_at_once(path):
    async with opened(path) as store:
        for usage in (None, {"total_tokens": 7}):
            row = partial(reply_row, "r", text="x" * MIB, usage=usage)
            store.queue.save("r", row, [], ended=False)
            await store.queue.flush()
        assert rows(path, schema.replies)[0]["usage"] == {"total_tokens": 7}


async def test_a_reply_that_is_pruned_while_open_is_stored_whole(any_store):
    async with opened(any_store) as store:
        cards = await make_calls(store, "r", 3)
        assert prune.delete_replies(store.engine, prune.matching(user="x")) == (1, 3)
        finish(store, "r", cards)
    assert len(rows(any_store, schema.cards)) == 3


async def test_a_statement_that_cannot_work_holds_up_no_other_write(any_store):
    async with opened(any_store) as store:
        store.queue.submit(lambda connection: connection.exec_driver_sql("NO SUCH STATEMENT"))
        finish(store, "kept")
        await store.queue.flush()
        assert (store.problem, store.queue.dropped) == (None, 1)
        assert [reply["id"] for reply in rows(any_store, schema.replies)] == ["kept"]


@asynccontextmanager
async def outage(store, path):
    with closing(sqlite3.connect(path)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        finish(store, "first")
        await store.queue.flush()
        assert "locked" in store.problem
        yield
    await until(lambda: not store.queue.backlog, 60)


async def recall(store, tenant, card_ids, prints):
    hashes = dict.fromkeys(prints, "")
    return (await store.recall(Wanted(tenant, "x", "", card_ids, prints, hashes, hashes, ())))[0]


@pytest.mark.slow
async def test_a_turn_in_an_outage_looks_only_at_its_own_replies(path):
    async with opened(path) as store, outage(store, path):
        finish(store, "odd", fingerprint="hello", digest="other calls")
        for name in map(str, range(4500)):
            finish(store, name, [card_row(name, 0, "r")])
            finish(store, f"hello{name}", fingerprint="hello")

        def looked_at(card_ids, prints):
            return [write.key for write in store.queue.backlog.matching("x", card_ids, prints)]

        assert looked_at({"7_0"}, {"9": 1}) == ["7", "9"]
        assert looked_at((), {"hello": 1}) == ["odd", "hello4498", "hello4499"]
        assert [turn.id for turn in await recall(store, "x", {"7_0"}, {})] == ["7"]
        assert await recall(store, "another tenant", {"7_0"}, {}) == []
    assert len(rows(path, schema.replies)) == 9002


@pytest.mark.slow
async def test_an_outage_keeps_no_more_bytes_than_the_limit(path):
    async with opened(path, queue_bytes=10 * MIB) as store:
        async with outage(store, path):
            for name in map(str, range(40)):
                finish(store, name, [card_row(name, 0, "r" * (MIB // 2))], text="x" * (MIB // 2))
            assert 9 * MIB < store.queue.backlog.size <= 10 * MIB
        assert (store.queue.dropped, store.queue.backlog.size) == (32, 0)
    assert [reply["id"] for reply in rows(path, schema.replies)] == list(map(str, range(31, 40)))


@pytest.mark.slow
async def test_pruning_under_traffic_keeps_the_log_small(path, tmp_path):
    engine, wal, sizes = open_engine(path), tmp_path / "store.db-wal", []
    for name in map(str, range(400)):
        with engine.begin() as connection:
            cards = [card_row(name, index, "r" * 60_000) for index in range(4)]
            writes.save(connection, [reply_row(name, user_id="old")], cards)
    async with opened(path) as store:
        old = prune.matching(user="old")
        pruning = asyncio.create_task(asyncio.to_thread(prune.delete_replies, engine, old))
        for number in count(1):
            finish(store, f"new{number}")
            await asyncio.gather(store.queue.flush(), recall(store, "x", (), {"new1": 1}))
            sizes.append(wal.stat().st_size)
            if pruning.done():
                break
        assert (await pruning, store.problem) == ((400, 1600), None)
    engine.dispose()
    assert max(sizes) < 32 * MIB  # of 96 MB that were deleted
    assert len(rows(path, schema.replies)) == number
