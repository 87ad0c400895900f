"""The file itself, and what happens when it cannot be written."""

import asyncio
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from tests.support.proxy import until
from tests.support.stores import rows, sql
from tests.support.wire import assistant, done, start, user
from toolcards.store import facts, schema
from toolcards.store.database import StoreError, open_engine

BEGIN = sa.Connection.begin


def test_the_default_store_is_private_and_in_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    engine = open_engine("")
    [folder] = tmp_path.rglob("toolcards")
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {file.stat().st_mode & 0o777 for file in folder.glob("store.db*")} == {0o600}
    engine.dispose()


@pytest.mark.parametrize("kind", ["text", "one byte", "other database", "newer"])
def test_a_file_that_is_refused_is_left_as_it_was(tmp_path, kind):
    path = tmp_path / "file"
    if kind == "other database":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE mine (x)")
    elif kind == "newer":
        open_engine(str(path)).dispose()
        sql(str(path), f"UPDATE {schema.VERSION_TABLE} SET version_num = '0999'")
    else:
        path.write_text("my notes\n" * 99 if kind == "text" else "x")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="newer" if kind == "newer" else "not a Toolcards store"):
        open_engine(str(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@contextmanager
def failing(path, how, monkeypatch):
    """Makes SQLite itself refuse writes. A file's mode would not stop root."""
    if how == "locked":
        with closing(sqlite3.connect(path)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            yield
        return
    broken, mended = {
        "readonly": ("query_only = 1", "query_only = 0"),
        "full": ("max_page_count = 1", "max_page_count = 1000000"),
    }[how]
    pragma = [broken]

    def apply(connection):
        connection.connection.execute(f"PRAGMA {pragma[0]}")

    monkeypatch.setattr(sa.Connection, "begin", lambda c: (apply(c), BEGIN(c))[1])
    yield
    pragma[0] = mended


async def is_ready(proxy):
    return (await proxy.http.get("/readyz")).status_code == 200


@pytest.mark.parametrize("how", ["locked", "readonly", "full"])
async def test_chats_go_on_while_the_store_fails_and_nothing_is_lost(
    backend, proxy, caplog, how, monkeypatch
):
    tag = done(1, "f()", "r" * 20_000)
    backend.say(tag, "A")
    with failing(proxy.store, how, monkeypatch):
        assert (await proxy.chat("Go")).done
        ready = await proxy.http.get("/readyz")
        assert (ready.status_code, ready.json()["status"]) == (503, "degraded")
        assert how in caplog.text
        await proxy.chat([user("Go"), assistant("A"), user("Next")])
        assert backend.messages[1] == assistant(f"{tag}A")
    await until(lambda: is_ready(proxy))
    await until(lambda: len(rows(proxy.store, schema.replies)) == 2)
    assert [card["result"] for card in rows(proxy.store, schema.cards)] == ["r" * 20_000]


async def test_the_queue_is_bounded_and_says_what_it_dropped(backend, launch, caplog, monkeypatch):
    proxy = await launch(limits={"store_queue": 3})
    with failing(proxy.store, "readonly", monkeypatch):
        for number in range(8):
            backend.say(f"Reply {number}")
            assert (await proxy.chat()).done
        assert (await proxy.http.get("/readyz")).json()["queued_writes"] <= 4
    await until(lambda: is_ready(proxy))
    kept = await until(lambda: [r["text"] for r in rows(proxy.store, schema.replies)])
    assert kept[-1] == "Reply 7"
    assert await until(lambda: proxy.metric("toolcards_store_dropped_total")) >= 8 - len(kept)
    assert "queue is full" in caplog.text


async def test_a_full_queue_keeps_the_end_of_a_stored_beginning(backend, launch, monkeypatch):
    proxy, go = await launch(limits={"store_queue": 3}), asyncio.Event()
    backend.say(start(1, "f()"), go, done(1, "f()", "r"))
    chatting = asyncio.create_task(proxy.chat())
    await until(lambda: rows(proxy.store, schema.cards))
    with failing(proxy.store, "readonly", monkeypatch):
        go.set()
        await chatting
        for _ in range(8):
            await proxy.chat()
        assert (await proxy.http.get("/readyz")).json()["queued_writes"] <= 4
    await until(lambda: len(rows(proxy.store, schema.replies)) > 1)
    assert {reply["state"] for reply in rows(proxy.store, schema.replies)} == {"done"}
    assert [card["result"] for card in rows(proxy.store, schema.cards)] == ["r"]


def delete_file(path):
    path.unlink()


def delete_file_and_log(path):
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink()


def delete_folder(path):
    shutil.rmtree(path.parent)


def replace_file(path):
    other = path.with_name("other.db")
    open_engine(str(other)).dispose()
    other.replace(path)


@pytest.mark.parametrize("lose", [delete_file, delete_file_and_log, delete_folder, replace_file])
async def test_replies_are_kept_after_the_file_is_gone(backend, launch, tmp_path, caplog, lose):
    path, go = tmp_path / "data" / "store.db", asyncio.Event()
    proxy, other = await launch(store=str(path)), await launch(store=str(path))
    backend.say("Before")
    await other.chat()
    backend.say("Across", done(1, "f()", "r"), go)
    across = asyncio.create_task(proxy.chat())
    await until(lambda: rows(proxy.store, schema.cards))
    lose(path)
    go.set()
    await across
    for chatting in (proxy, other):
        backend.say("After")
        await chatting.chat()
    assert [r["text"] for r in rows(proxy.store, schema.replies)] == ["Across", "After", "After"]
    assert [card["result"] for card in rows(proxy.store, schema.cards)] == ["r"]
    assert path.stat().st_mode & 0o777 == 0o600
    assert "was deleted or replaced" in caplog.text
    assert (await proxy.http.get("/readyz")).json()["store"] == "replaced"
    await other.chat([user("Hi"), assistant("Across"), user("Next")])
    assert backend.messages[1] == assistant("Across" + done(1, "f()", "r"))


async def test_an_idle_proxy_notices_a_moved_file_and_leaves_it_whole(backend, proxy, tmp_path):
    backend.say("Before")
    await proxy.chat()
    moved = shutil.move(proxy.store, str(tmp_path / "moved.db"))

    async def noticed():
        return (await proxy.http.get("/readyz")).json()["store"] == "replaced"

    await until(noticed)
    assert [reply["text"] for reply in rows(moved, schema.replies)] == ["Before"]
    assert rows(proxy.store, schema.replies) == []


def test_a_claim_needs_no_returning_clause(any_store):
    """SQLite has it from 3.35, and RHEL 9 and Debian 11 ship 3.34."""
    engine, statements = open_engine(any_store), []
    sa.event.listen(engine, "before_cursor_execute", lambda *args: statements.append(args[2]))
    with engine.begin() as connection:
        seconds = (-1, 60, 60)  # the first has expired when the second is made
        taken = [facts.claim(connection, "kind", "name", n, s) for n, s in enumerate(seconds)]
        assert (taken, facts.get(connection, "kind", "name")) == ([True, True, False], 1)
    engine.dispose()
    assert "RETURNING" not in " ".join(statements)
