"""`--workers`: several processes behind one port."""

import asyncio
import signal
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

import psutil
import pytest

from tests.librechat.client import asking, nth_call, start_call, text_of
from tests.ship.postgres import private_postgres
from tests.support.backend import HANG
from tests.support.proxy import COMMAND, as_process, clean_environ, until
from tests.support.wire import done, start
from toolcards.config.model import Config, ConfigError
from toolcards.process.workers import check_workers
from toolcards.telemetry.metrics import _SAMPLE_SECONDS, FOLDER_VARIABLE

STARTED, FINISHED = start(1, "add(a=1)"), done(1, "add(a=1)", "1")
OPEN = "toolcards_streams_open"
DONE = 'toolcards_streams_total{outcome="done",view="cards"}'


@asynccontextmanager
async def two_workers(backend, database, **environ):
    command = "serve", "--upstream", backend.url, "--port", 0, "--store", database, "--workers", 2
    async with as_process(*command, environ=environ) as proxy:
        proxy.http.headers["connection"] = "close"  # so that each request finds a worker anew
        proxy.workers = psutil.Process(proxy.process.pid).children
        assert len(proxy.workers()) == 2
        yield proxy


@pytest.fixture
async def proxy(backend, database, tmp_path):
    async with two_workers(backend, database, TMPDIR=str(tmp_path)) as running:
        yield running


@contextmanager
def paused(worker):
    """Leaves the port to the other worker."""
    worker.suspend()
    try:
        yield
    finally:
        worker.resume()


@asynccontextmanager
async def a_stream_on_each(proxy, backend, *rest):
    async with AsyncExitStack() as stack:
        streams = []
        for worker in proxy.workers():
            backend.say(STARTED, *rest)
            with paused(worker):
                streams.append(await stack.enter_async_context(proxy.open()))
                await streams[-1].until(lambda stream: stream.cards)
        yield streams


async def until_metric(proxy, name, value):
    async def reached():
        return await proxy.metric(name) == value

    await until(reached)


def gone(worker):
    with suppress(psutil.NoSuchProcess):
        return worker.status() == psutil.STATUS_ZOMBIE
    return True


def test_several_workers_on_sqlite_are_refused():
    check_workers(Config(workers=1))
    with pytest.raises(ConfigError, match="3 workers need a PostgreSQL store"):
        check_workers(Config(workers=3))


@pytest.mark.postgres
async def test_each_worker_reports_the_metrics_of_all(proxy, backend):
    finish = asyncio.Event()
    async with a_stream_on_each(proxy, backend, finish, FINISHED) as streams:
        await asyncio.sleep(4 * _SAMPLE_SECONDS)
        with paused(proxy.workers()[0]):  # it has never been scraped, and must have spoken up
            await until_metric(proxy, OPEN, 2)
        finish.set()
        for live in streams:
            await live.rest()
    await until_metric(proxy, OPEN, 0)
    for worker in proxy.workers():
        with paused(worker):
            assert await proxy.metric(DONE) == 2
            assert await proxy.metric('toolcards_tool_duration_seconds_count{state="success"}') == 2
    assert sum("Listening on" in line for line in proxy.log) == 1


@pytest.mark.postgres
async def test_a_dead_worker_is_replaced_and_its_counts_are_kept(proxy, backend):
    doomed, survivor = proxy.workers()
    with paused(survivor):
        await proxy.chat()
        backend.send(STARTED, HANG)
        async with proxy.open():
            await until_metric(proxy, OPEN, 1)
            doomed.kill()
            await until(lambda: f"{doomed.pid} was killed by signal 9" in "".join(proxy.log))
        assert (await proxy.chat()).text == "OK"
        assert await proxy.metric(DONE) == 2
    await until_metric(proxy, OPEN, 0)
    assert len(proxy.workers()) == 2


@pytest.mark.postgres
@pytest.mark.parametrize("signalled", ["supervisor", "all"])
async def test_sigterm_drains_every_worker(proxy, backend, tmp_path, signalled):
    finish, workers = asyncio.Event(), proxy.workers()
    async with a_stream_on_each(proxy, backend, finish, FINISHED) as streams:
        for process in (proxy.process, *(workers if signalled == "all" else ())):
            process.terminate()
        await until(lambda: sum("Stopping." in line for line in proxy.log) == 2)
        assert (await proxy.http.get("/readyz")).json()["status"] == "draining"
        await asyncio.sleep(0.5)
        finish.set()
        assert [(await live.rest()).cards[0]["state"] for live in streams] == ["success"] * 2
    assert await proxy.process.wait() == 0
    assert all(map(gone, workers))
    assert [line for line in proxy.log if " INFO " not in line] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.postgres
async def test_a_worker_with_no_stream_stays_for_its_relay_call(proxy, backend):
    finish, (streaming, relaying) = asyncio.Event(), proxy.workers()
    backend.say(STARTED, finish, FINISHED)
    async with AsyncExitStack() as stack:
        with paused(relaying):
            live = await stack.enter_async_context(proxy.open(**asking("add")))
            call = await nth_call(live, 1)
        with paused(streaming):
            waiting = await start_call(proxy, call)
        proxy.process.terminate()
        await until(lambda: "Stopping." in "".join(proxy.log))
        await asyncio.sleep(3)  # a worker that did not wait would be gone by now
        finish.set()
        assert await text_of(waiting) == "1"
        await live.rest()
    assert await proxy.process.wait() == 0


@pytest.mark.postgres
async def test_a_second_signal_cuts_the_drain_short(backend, database):
    async with (
        two_workers(backend, database, TOOLCARDS_LIMITS_DRAIN_SECONDS="600") as proxy,
        a_stream_on_each(proxy, backend, HANG) as streams,
    ):
        proxy.process.send_signal(signal.SIGINT)
        await until(lambda: "Stopping." in "".join(proxy.log))
        proxy.process.send_signal(signal.SIGINT)
        for live in streams:
            stream = await live.rest()
            assert stream.cards[0]["state"] == "interrupted"
            assert stream.error["code"] == "shutting_down"
        assert await proxy.process.wait() == 0


@pytest.mark.postgres
async def test_no_worker_outlives_a_killed_supervisor(proxy):
    workers = proxy.workers()
    proxy.process.kill()
    await until(lambda: all(map(gone, workers)))


@pytest.mark.postgres
async def test_a_replacement_is_tried_until_the_database_is_back(backend):
    with private_postgres() as server:
        async with two_workers(backend, server.url) as proxy:
            doomed, survivor = proxy.workers()
            await asyncio.to_thread(server.stop)
            doomed.kill()
            await until(lambda: "ended with status 2" in "".join(proxy.log), 60)
            assert (await proxy.chat()).text == "OK"
            await asyncio.to_thread(server.start)
            with paused(survivor):
                assert (await proxy.chat()).text == "OK"
            assert "Traceback" not in "".join(proxy.log)


async def failed_start(backend, **environ):
    command = "serve", "--upstream", backend.url, "--port", "0", "--workers", "2"
    process = await asyncio.create_subprocess_exec(
        *COMMAND, *command, env=clean_environ(**environ), stderr=asyncio.subprocess.PIPE
    )
    (line,) = (await process.communicate())[1].decode().splitlines()
    assert process.returncode == 2
    return line


@pytest.mark.postgres
async def test_a_store_that_cannot_be_opened_is_reported_once(backend, database):
    line = await failed_start(backend, TOOLCARDS_STORE=f"{database}_missing")
    assert line.startswith("toolcards: Cannot open the store")
    assert "does not exist" in line


@pytest.mark.postgres
async def test_workers_that_never_start_end_the_command(backend, database, tmp_path):
    only_in_workers = f"import os\nif {FOLDER_VARIABLE!r} in os.environ: os._exit(7)"
    (tmp_path / "sitecustomize.py").write_text(only_in_workers)
    line = await failed_start(backend, TOOLCARDS_STORE=database, PYTHONPATH=str(tmp_path))
    assert line.startswith("toolcards: A worker could not start")
    assert "status 7" in line
