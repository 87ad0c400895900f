"""The client side of HTTP, with clients that write their own bytes."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from tests.support import wire
from tests.support.backend import saying
from tests.support.proxy import as_process, until

BODY = json.dumps({"model": "m", "stream": True, "messages": [wire.user("Hi")]}).encode()
POST = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
SIZED = b"Content-Length: %d\r\n\r\n" % len(BODY)
REQUEST = POST + SIZED + BODY
END = b"\r\n0\r\n\r\n"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c\r\n"
SHORT = {"idle_seconds": 0.5, "header_seconds": 0.5, "upload_silence_seconds": 0.5}


@asynccontextmanager
async def connected(proxy):
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.http.base_url.port)
    try:
        yield reader, writer
    finally:
        writer.close()
        with suppress(ConnectionError):
            await writer.wait_closed()


def dropped(proxy, reason):
    return proxy.metric(f'toolcards_connections_dropped_total{{reason="{reason}"}}')


@pytest.mark.parametrize("sent", [b"", REQUEST], ids=["new", "after a request"])
async def test_an_idle_connection_is_closed_and_counted(launch, sent):
    proxy = await launch(limits={"idle_seconds": 0.5})
    async with connected(proxy) as (reader, writer):
        writer.write(sent)
        assert (await reader.read()).endswith(END) == bool(sent)
    assert await dropped(proxy, "idle") == 1


@pytest.mark.parametrize("earlier", [b"", REQUEST], ids=["first", "second"])
@pytest.mark.parametrize(
    ("sent", "reason", "limit"),
    [(POST, "headers", "header_seconds"), (REQUEST[:-5], "upload", "upload_silence_seconds")],
)
async def test_a_request_that_stalls_gets_408(backend, launch, earlier, sent, reason, limit):
    proxy = await launch(limits={limit: 0.3})
    async with connected(proxy) as (reader, writer):
        if earlier:
            writer.write(earlier)
            await reader.readuntil(END)
        writer.write(sent)
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 408 ")
    assert f"limits.{limit} (0.3)" in json.loads(body)["error"]["message"]
    assert (await dropped(proxy, reason), len(backend.requests)) == (1, len(earlier) > 0)


async def test_headers_that_trickle_are_cut_off(launch):
    proxy = await launch(limits={"header_seconds": 0.3})
    async with connected(proxy) as (_, writer):
        writer.write(POST)
        while not await dropped(proxy, "headers"):
            writer.write(b"X: y\r\n")
            await asyncio.sleep(0.02)
    assert await dropped(proxy, "headers") == 1


async def test_headers_without_end_get_431(proxy):
    async with connected(proxy) as (reader, writer):
        writer.write(POST + b"X: " + b"y" * (2**20 - len(POST) - 2))
        assert (await reader.read()).startswith(b"HTTP/1.1 431 ")


async def test_a_slow_upload_and_a_slow_reply_outlast_every_deadline(backend, launch):
    proxy = await launch(limits=SHORT)
    backend.say("Slow", 1.2, " but whole")
    async with connected(proxy) as (reader, writer):
        writer.write(POST + SIZED)
        for byte in BODY:
            writer.write(bytes([byte]))
            await asyncio.sleep(0.015)
        writer.write(POST)  # the start of the next request must not cut this one's reply
        assert b" but whole" in await reader.readuntil(END)


async def test_a_refused_upload_that_stalls_gets_no_second_answer(launch):
    proxy = await launch(limits={"upload_silence_seconds": 0.3, "request_bytes": 20})
    async with connected(proxy) as (reader, writer):
        writer.write(REQUEST[:-5].replace(b"localhost", b"elsewhere"))
        answer = await reader.read()
    assert (answer[:12], answer.count(b"HTTP/1.1")) == (b"HTTP/1.1 403", 1)


@pytest.mark.parametrize("piece", [1, 10_000])
@pytest.mark.parametrize(
    "rest",
    [SIZED + BODY, b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b%b" % (len(BODY), BODY, END)],
    ids=["sized", "chunked"],
)
async def test_an_offer_of_http2_is_answered_in_http1(backend, proxy, rest, piece):
    request = POST + H2C + rest
    async with connected(proxy) as (reader, writer):
        for _ in range(2):
            for at in range(0, len(request), piece):
                writer.write(request[at : at + piece])
                await asyncio.sleep(0)
            answer = await reader.readuntil(END)
            assert answer.startswith(b"HTTP/1.1 200 ") and b'"OK"' in answer
    assert [seen.body["messages"] for seen in backend.requests] == [[wire.user("Hi")]] * 2


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /healthz HTTP/1.1\r\nConnection: close\r\n" + H2C + b"\r\n", b"200"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"405"),
        (b"\x16\x03\x01 not HTTP", b"400"),
    ],
)
async def test_other_openings_are_answered(proxy, sent, status):
    async with connected(proxy) as (reader, writer):
        writer.write(sent)
        assert (await reader.read()).split()[1] == status


async def test_pipelined_requests_are_answered_in_order(backend, proxy):
    backend.say("First", 0.05)
    backend.say("Second")
    async with connected(proxy) as (reader, writer):
        writer.write(REQUEST * 2)
        assert b"First" in await reader.readuntil(END)
        assert b"Second" in await reader.readuntil(END)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no limit on open files")
async def test_beyond_the_limit_on_open_files_the_answer_is_503(backend, tmp_path):
    go = asyncio.Event()
    backend.responder = lambda seen: saying("A", go)
    command = "serve", "--upstream", backend.url, "--port", 0, "--store", tmp_path / "store.db"
    limited = "sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"
    async with as_process(*command, prefix=limited) as proxy, AsyncExitStack() as stack:
        assert "limit on open files (256) leaves room for 64 streams" in "".join(proxy.log)

        async def ask():
            reader, writer = await stack.enter_async_context(connected(proxy))
            writer.write(REQUEST)
            return (await reader.readline()).split()[1], reader

        answers = [await ask() for _ in range(300)]
        assert [status for status, _ in answers] == [b"200"] * 64 + [b"503"] * 236
        go.set()
        for _, reader in answers[:64]:
            assert b"[DONE]" in await reader.readuntil(END)

        async def served():  # once idle connections have given way
            await asyncio.sleep(0.2)
            return (await ask())[0] == b"200"

        await until(served)
