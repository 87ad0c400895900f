"""Signals and memory, which need a process of its own."""

import asyncio
import gzip
import itertools
import json
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support import wire
from tests.support.backend import HANG, Head, saying
from tests.support.proxy import as_process, until
from tests.support.stores import rows
from tests.support.wire import done, start, user
from toolcards.model.limits import MIB
from toolcards.store import schema

pytestmark = pytest.mark.slow


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture
def command(backend, store):
    return "serve", "--upstream", backend.url, "--port", 0, "--store", store


async def test_sigterm_drains_then_interrupts_and_says_so(backend, command):
    backend.say(start(1, "f()"), HANG)
    environ = {"TOOLCARDS_LIMITS_DRAIN_SECONDS": "3"}
    async with as_process(*command, environ=environ) as proxy, proxy.open() as live:
        proxy.process.terminate()
        await until(lambda: "Stopping" in "".join(proxy.log))
        refused = await proxy.post()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        stream = await live.rest()
        assert await proxy.process.wait() == 0
    assert (stream.cards[0]["state"], stream.error["code"]) == ("interrupted", "shutting_down")
    assert "Interrupted 1 streams" in "".join(proxy.log)


async def test_repeated_kills_under_load_lose_no_finished_reply(backend, command, store):
    backend.responder = lambda seen: saying("A", start(1, "f()"), 0.03, done(1, "f()", "r"), "B")
    finished = set()

    async def keep_chatting(proxy):
        with suppress(httpx.TransportError):
            for _ in range(500):
                async with proxy.open() as live:
                    finished.add((await live.until(lambda s: s.finishes)).cards[0]["id"])
                    await live.rest()

    for round_number in range(1, 6):
        async with as_process(*command) as proxy:
            assert "running" not in {card["state"] for card in rows(store, schema.cards)}
            load = asyncio.gather(*(keep_chatting(proxy) for _ in range(12)))
            await until(lambda enough=round_number * 80: len(finished) >= enough, 60)
            proxy.process.kill()
            await load
    whole = {
        r["id"] for r in rows(store, schema.replies) if (r["state"], r["text"]) == ("done", "AB")
    }
    cards = rows(store, schema.cards)
    assert finished <= {c["id"] for c in cards if c["result"] == "r" and c["reply_id"] in whole}
    assert "interrupted" in {card["state"] for card in cards}


async def test_a_pause_while_replies_end_loses_none_to_a_kill(backend, command, store):
    go, finished, count = asyncio.Event(), [], 90
    backend.responder = lambda seen: saying("A", go, done(1, "f()", "r" * 500_000))

    async def chat(proxy):
        async with proxy.open() as live:
            async for piece in live.pieces:
                if b'"stop"' in piece:
                    finished.append(live)

    async with as_process(*command) as proxy:
        process = psutil.Process(proxy.process.pid)
        load = asyncio.gather(*(chat(proxy) for _ in range(count)), return_exceptions=True)
        await until(lambda: len(backend.requests) == count, 60)
        wal = Path(f"{store}-wal")
        before = wal.stat().st_size
        go.set()
        while wal.stat().st_size == before and not load.done():  # until a commit is under way
            await asyncio.sleep(0.001)
        process.suspend()
        await asyncio.sleep(3.5)
        process.resume()
        await until(lambda: len(finished) >= count // 3, 60)
        proxy.process.kill()
        await load
    assert sum(reply["state"] == "done" for reply in rows(store, schema.replies)) >= len(finished)
    assert "The store is failing" not in "".join(proxy.log)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with prlimit")
async def test_every_default_limit_gives_its_outcome_under_a_memory_cap(backend, command):
    async with as_process(*command) as proxy:
        process = psutil.Process(proxy.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 400 * MIB,) * 2)

        async def refusal(content, **headers):
            answer = await proxy.http.post("/v1/chat/completions", content=content, headers=headers)
            return answer.status_code, answer.json()["error"]["message"]

        bomb = gzip.compress(b" " * 512 * MIB, 1)
        too_large = (413, f"The request body is over limits.request_bytes ({64 * MIB}).")
        assert await refusal(b" " * 65 * MIB) == too_large
        assert await refusal(bomb, **{"content-encoding": "gzip"}) == too_large
        assert "json_depth" in (await refusal(b"[" * 32 * MIB))[1]

        backend.responder = lambda seen: itertools.chain([b"data: "], [b"x" * MIB] * 1024)
        assert (await proxy.chat()).error["code"] == "frame_too_large"
        backend.send(Head(headers={"content-encoding": "gzip"}), bomb)
        assert (await proxy.chat()).error["code"] == "frame_too_large"
        backend.send(Head(500, headers={"content-encoding": "gzip"}), bomb)
        assert (await proxy.post()).status_code == 500

        opener = '<tool id="1" state="start">'
        backend.send(opener, *["x" * MIB] * 9, HANG)
        async with proxy.open() as live:
            assert (await live.until(lambda s: s.text)).text.startswith(opener + "x" * 8 * MIB)

        backend.say("".join(done(n, "f()", "r") for n in range(10_002)))
        stream = await proxy.chat()
        assert len(stream.cards) == 10_000
        assert stream.text == done(10_000, "f()", "r") + done(10_001, "f()", "r")

        backend.say("Still here")
        large = json.dumps({"model": "m", "messages": [user("x" * 30 * MIB)], "stream": True})
        answer = await proxy.http.post("/v1/chat/completions", content=large)
        assert wire.Stream(answer.content).text == "Still here"


async def test_clients_that_leave_leave_no_socket_behind(backend, command):
    backend.responder = lambda seen: saying(start(1, "f()"), HANG)
    async with as_process(*command) as proxy:
        connections = psutil.Process(proxy.process.pid).net_connections
        before = len(connections())
        chats = [asyncio.create_task(proxy.post()) for _ in range(50)]
        await until(lambda: len(backend.requests) == 50)
        assert len(connections()) == before + 100
        for chat in chats:
            chat.cancel()
        await until(lambda: len(connections()) == before)
