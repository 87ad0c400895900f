"""Several processes on one PostgreSQL database, with nothing else between them."""

import asyncio
from contextlib import AsyncExitStack, contextmanager

import psutil
import psycopg
import pytest

from tests.librechat.client import RED, asking, nth_call, start_call, text_of
from tests.ship.postgres import private_postgres
from tests.support.backend import HANG
from tests.support.proxy import as_process, until
from tests.support.wire import assistant, done, start, user
from toolcards.store.peers import _ABSENT_SECONDS, _REJOIN_SECONDS
from toolcards.store.store import _SWEEP_SECONDS

pytestmark = [pytest.mark.postgres, pytest.mark.timeout(300)]

# Long enough for a replica to be taken for dead, if it were going to be.
VERDICT_SECONDS = _ABSENT_SECONDS + 2 * _SWEEP_SECONDS
CALL = "add(a=19, b=23)"
STARTED, FINISHED = start(1, CALL), done(1, CALL, "42")


@pytest.fixture
def server():
    with private_postgres() as running:
        yield running


@pytest.fixture
async def replicas(backend):
    """Starts this many processes on a store, all at once."""
    async with AsyncExitStack() as stack:

        async def start_all(count, store):
            command = "serve", "--upstream", backend.url, "--port", 0, "--store", store
            starting = (stack.enter_async_context(as_process(*command)) for _ in range(count))
            return await asyncio.gather(*starting)

        yield start_all


async def states(store):
    """Of the cards in the database, oldest first."""
    async with await psycopg.AsyncConnection.connect(store) as connection:
        rows = await connection.execute("SELECT state FROM toolcards_cards ORDER BY seq")
        return [state async for (state,) in rows]


async def until_states(store, *wanted):
    async def reached():
        return await states(store) == list(wanted)

    await until(reached, 60)


async def until_ready(replica, status):
    async def reached():
        return (await replica.http.get("/readyz")).json()["status"] == status

    await until(reached, 60)


async def history_of(replica, backend, prompt, text):
    """What the backend is given of a reply that the client returns as bare text."""
    await replica.chat([user(prompt), assistant(text), user("Go on")])
    return backend.messages[1]["content"]


async def test_first_starts_at_once_migrate_once_and_share_history(replicas, backend, database):
    first, *others = await replicas(4, database)
    backend.say("Adding. ", STARTED, FINISHED, " Done.")
    reply = await first.chat("Add")
    for other in others:
        assert await history_of(other, backend, "Add", reply.text) == f"Adding. {FINISHED} Done."
    for replica in (first, *others):
        assert [line for line in replica.log if " INFO " not in line] == []


async def test_a_starting_replica_leaves_running_cards_alone(replicas, backend, database):
    (first,) = await replicas(1, database)
    finish = asyncio.Event()
    backend.say(STARTED, finish, FINISHED)
    async with first.open() as live:
        await until_states(database, "running")
        await replicas(1, database)
        await asyncio.sleep(VERDICT_SECONDS)
        assert await states(database) == ["running"]
        finish.set()
        assert (await live.rest()).cards[0]["state"] == "success"
    assert await states(database) == ["success"]


async def test_a_killed_replicas_cards_are_closed_by_another(replicas, backend, database):
    doomed, survivor = await replicas(2, database)
    finish = asyncio.Event()
    backend.send(STARTED, FINISHED, start(2, "sleep(seconds=60)"), HANG)
    backend.say(STARTED, finish, FINISHED)
    async with doomed.open():
        await until_states(database, "success", "running")
        async with survivor.open() as live:
            await until_states(database, "success", "running", "running")
            doomed.process.kill()
            await until_states(database, "success", "interrupted", "running")
            finish.set()
            assert (await live.rest()).finishes == ["stop"]
    assert await states(database) == ["success", "interrupted", "success"]
    assert len(backend.requests) == 2


async def test_a_relay_call_on_another_replica_gets_its_result(replicas, backend, database):
    streaming, other = await replicas(2, database)
    finish = asyncio.Event()
    backend.say(STARTED, finish, FINISHED, start(2, CALL), HANG)
    async with streaming.open(**asking("add")) as live:
        waiting = await start_call(other, await nth_call(live, 1))
        finish.set()
        assert await text_of(waiting) == "42"
        waiting = await start_call(other, await nth_call(live, 2))
        streaming.process.kill()
        assert (await text_of(waiting)).startswith(RED)
    assert len(backend.requests) == 1


async def test_a_replica_that_keeps_losing_its_connection_is_not_dead(replicas, backend, database):
    first, _ = await replicas(2, database)
    backend.send(STARTED, HANG)
    cut = """SELECT pg_terminate_backend(pid) FROM pg_locks, toolcards_replies
             WHERE locktype = 'advisory' AND (classid::int8 << 32 | objid::int8)::text = owner"""
    async with first.open(), await psycopg.AsyncConnection.connect(database) as connection:
        await until_states(database, "running")
        # For longer than the time between two sweeps, the lock is free nearly always.
        for _ in range(round((_SWEEP_SECONDS + 0.2) / 0.05)):
            await connection.execute(cut)
            await asyncio.sleep(0.05)
        await asyncio.sleep(VERDICT_SECONDS)
        assert await states(database) == ["running"]
    assert "In touch with the other replicas again" in "".join(first.log)


@contextmanager
def frozen(server):
    """Its sockets stay open, and nothing answers on them."""
    with psycopg.connect(server.url) as connection:
        postmaster = psutil.Process(connection.info.backend_pid).parent()
        postmaster.suspend()
        processes = postmaster.children()
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in (*processes, postmaster):
                process.resume()


async def test_a_frozen_database_stops_no_chat(replicas, backend, server):
    (replica,) = await replicas(1, server.url)
    await replica.chat()
    with frozen(server):
        backend.say("During ", STARTED, FINISHED)
        assert (await replica.chat("during")).done
        await until_ready(replica, "degraded")
        assert await history_of(replica, backend, "during", "During") == f"During {FINISHED}"
    await until_ready(replica, "ok")
    await until_states(server.url, "success")


async def test_a_database_restart_loses_no_reply_and_stops_no_chat(replicas, backend, server):
    first, second = await replicas(2, server.url)
    backend.say("Before ", STARTED, FINISHED)
    await first.chat("before")
    finish = asyncio.Event()
    backend.say("Across ", STARTED, finish, FINISHED)
    async with first.open("across") as live:
        await until_states(server.url, "success", "running")
        await asyncio.to_thread(server.stop, "immediate")

        backend.say("During ", STARTED, FINISHED)
        assert (await second.chat("during")).cards[0]["state"] == "success"
        await until_ready(second, "degraded")
        assert (await second.http.get("/healthz")).status_code == 200
        assert await history_of(second, backend, "during", "During") == f"During {FINISHED}"

        await asyncio.to_thread(server.start)
        await until_states(server.url, "success", "running", "success")
        await asyncio.sleep(_REJOIN_SECONDS + VERDICT_SECONDS)
        assert await states(server.url) == ["success", "running", "success"]
        finish.set()
        assert (await live.rest()).finishes == ["stop"]

    for replica in (first, second):
        await until_ready(replica, "ok")
        for word in ("Before", "Across", "During"):
            assert await history_of(replica, backend, word.lower(), word) == f"{word} {FINISHED}"
        assert await replica.metric("toolcards_store_dropped_total") == 0
        assert server.password not in "".join(replica.log)
        assert "Traceback" not in "".join(replica.log)
