"""What is slow is waited for, and what is locked or silent is not."""

import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from tests.store.direct import finish, opened
from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import assistant, done, user
from toolcards.store import facts, reads, schema, watchdog, writes
from toolcards.store.database import StoreError, open_engine

# Longer than the store waits for a database that is silent or locked.
LONG_SECONDS = 3.5


def after(monkeypatch, module, name, then):
    """Calls `then` once, when the function has first done its work."""
    real, pending = getattr(module, name), [then]

    def slowed(*args, **named):
        result = real(*args, **named)
        if pending:
            pending.pop()()
        return result

    monkeypatch.setattr(module, name, slowed)


async def test_a_slow_commit_holds_back_the_finish(backend, launch, any_store, monkeypatch, caplog):
    proxy = await launch(store=any_store)
    await proxy.chat()
    after(monkeypatch, writes, "save", lambda: time.sleep(LONG_SECONDS))
    backend.say("Slow")
    assert (await proxy.chat()).done
    assert rows(any_store, schema.replies)[-1]["text"] == "Slow"
    assert "failing" not in caplog.text


async def test_a_slow_look_up_still_restores_history(backend, launch, any_store, monkeypatch):
    proxy, tag = await launch(store=any_store), done(1, "f()", "r")
    backend.say(tag, "A")
    await proxy.chat("Go")
    after(monkeypatch, reads, "recall", lambda: time.sleep(LONG_SECONDS))
    await proxy.chat([user("Go"), assistant("A"), user("Next")])
    assert backend.messages[1] == assistant(f"{tag}A")


async def test_a_stalled_loop_is_no_failure_of_the_store(tmp_path, caplog):
    async with opened(tmp_path / "store.db") as store:
        go = threading.Event()
        store.queue.submit(lambda _: go.wait())
        waiting = asyncio.gather(store.queue.flush(), store.run(lambda _: go.wait()))
        await asyncio.sleep(0.05)
        asyncio.get_running_loop().call_soon(time.sleep, LONG_SECONDS)
        await asyncio.sleep(LONG_SECONDS + 0.2)
        early = waiting.done()
        go.set()
        assert (early, await waiting, caplog.text) == (False, [None, True], "")


async def test_a_claim_waits_behind_a_slow_commit(tmp_path, monkeypatch):
    async with opened(tmp_path / "store.db") as store:
        holding = threading.Event()
        after(monkeypatch, writes, "save", lambda: (holding.set(), time.sleep(LONG_SECONDS)))
        finish(store, "slow")
        await until(holding.is_set)
        assert await store.run(lambda c: facts.claim(c, "kind", "name", 1, 60))


async def test_a_lock_that_changes_hands_is_waited_for(tmp_path, caplog):
    path, holding = tmp_path / "store.db", threading.Event()

    def keep_committing():
        with closing(sqlite3.connect(path, timeout=60)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            holding.set()
            for number in range(round(LONG_SECONDS / 0.1)):
                time.sleep(0.1)
                rival.executescript(f"PRAGMA user_version = {number}; BEGIN IMMEDIATE")

    async with opened(path) as store:
        rival = asyncio.create_task(asyncio.to_thread(keep_committing))
        await until(holding.is_set)
        finish(store, "patient")
        await store.queue.flush()
        assert (len(store.queue), caplog.text) == (0, "")
        await rival


async def test_one_hung_connection_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "_HUNG_TICKS", 35)
    async with opened(tmp_path / "store.db") as store:
        go = threading.Event()
        store.queue.submit(lambda _: go.wait())
        reading = asyncio.create_task(store.run(lambda _: go.wait()))
        try:
            await store.queue.flush()
            assert store.problem == "it does not answer"
            with pytest.raises(StoreError, match="does not answer"):
                await reading
        finally:
            go.set()
        await until(lambda: not store.problem)


@pytest.mark.postgres
@pytest.mark.parametrize("any_store", ["postgres"], indirect=True)
async def test_chats_go_on_past_a_locked_table(backend, launch, any_store, caplog):
    proxy, rival = await launch(store=any_store), open_engine(any_store)
    with rival.begin() as connection:
        connection.exec_driver_sql("LOCK TABLE toolcards_replies IN EXCLUSIVE MODE")
        assert (await proxy.chat()).done
        assert "lock timeout" in caplog.text
    rival.dispose()
    await until(lambda: rows(any_store, schema.replies))
