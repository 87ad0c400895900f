"""A reply that a client saw finish outlives a store that is down at exit."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.proxy import until
from tests.support.stores import rows, sql
from tests.support.wire import done, user
from toolcards.store import schema
from toolcards.store.database import StoreError, is_postgres, open_engine

RELEASED = Path(__file__).parents[1] / "data/stores"
CHAT = [user("Go 1"), {"role": "assistant", "content": "Said 1."}, user("And?")]


@pytest.fixture(autouse=True)
def impatient(monkeypatch, tmp_path):
    monkeypatch.setattr("toolcards.store.database._BUSY_SECONDS", 0.02)
    monkeypatch.setattr("toolcards.store.store._SWEEP_SECONDS", 0.05)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@contextmanager
def locked(location):
    if not is_postgres(location):
        with closing(sqlite3.connect(location)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
        return
    engine = open_engine(location)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"LOCK TABLE {schema.cards.name} IN EXCLUSIVE MODE")
        yield
    engine.dispose()


def spools(tmp_path):
    # `Path.glob` would fail on a draft's folder that goes while it is read.
    found = (Path(folder, name) for folder, _, names in os.walk(tmp_path) for name in names)
    return [path for path in found if path.match("*spool/*.db") or path.match("*spool/*/*.db")]


def results(location):
    return [row["result"] for row in rows(location, schema.cards)]


async def finish_replies(proxy, backend):
    for number in range(3):
        backend.say(f"Said {number}.", done(1, "f()", f"result {number}"))
        assert (await proxy.chat(f"Go {number}")).done


async def stop_at_once(proxy):
    proxy.stop()
    proxy.stop()
    await proxy.serving


async def test_the_drain_waits_for_the_store(proxy, backend, tmp_path):
    with locked(proxy.store):
        await finish_replies(proxy, backend)
        proxy.stop()
        await until(lambda: spools(tmp_path))  # in case it is killed while it waits
        assert not proxy.serving.done()
    await proxy.serving
    assert (results(proxy.store), spools(tmp_path)) == ([f"result {n}" for n in range(3)], [])


async def test_the_next_start_commits_what_was_left_once(launch, backend, any_store, tmp_path):
    proxy = await launch(store=any_store, limits={"drain_seconds": 0.05})
    with locked(any_store):
        await finish_replies(proxy, backend)
        proxy.stop()
        await proxy.serving
    (spool,) = spools(tmp_path)
    assert (results(any_store), spool.stat().st_mode & 0o777) == ([], 0o600)
    kept = spool.read_bytes()
    await (await launch(store=any_store)).chat(CHAT)
    assert "result 1" in backend.messages[1]["content"]
    assert (results(any_store), spools(tmp_path)) == ([f"result {n}" for n in range(3)], [])

    sql(any_store, f"UPDATE {schema.cards.name} SET result = 'later'")
    spool.write_bytes(kept)  # as after a crash between the commit and the deletion
    await launch(store=any_store)
    assert (results(any_store), spools(tmp_path)) == (["later"] * 3, [])


async def test_a_store_that_is_still_locked_at_the_start_gets_it_later(launch, backend, tmp_path):
    proxy = await launch()
    with locked(proxy.store):
        await finish_replies(proxy, backend)
        await stop_at_once(proxy)
        await stop_at_once(await launch())
        await launch()
        await asyncio.sleep(0.1)
        assert len(spools(tmp_path)) == 1
    await until(lambda: not spools(tmp_path))
    assert len(results(proxy.store)) == 3


@pytest.mark.parametrize("released", sorted(RELEASED.glob("*.db")), ids=lambda path: path.stem)
async def test_a_spool_of_any_released_format_opens(launch, tmp_path, released):
    folder = tmp_path / "store.db-spool"
    folder.mkdir()
    (folder / "0.db").write_text("Not a spool. " * 100)
    shutil.copy(released, folder / "1.db")
    migrated = str(shutil.copy(released, tmp_path / "migrated.db"))
    proxy = await launch()
    assert results(proxy.store) == results(migrated) != []
    assert [path.name for path in folder.iterdir()] == ["0.db"]


async def test_it_is_an_error_if_the_disk_does_not_take_it_either(launch, backend, tmp_path):
    (tmp_path / "store.db-spool").write_text("A file in the folder's way")
    proxy = await launch()
    with locked(proxy.store), pytest.raises(StoreError, match="cannot be kept in"):
        await finish_replies(proxy, backend)
        await stop_at_once(proxy)
    proxy.serving = asyncio.sleep(0)
