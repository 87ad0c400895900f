"""What a stream holds while it waits."""

import asyncio
import gc
import json
import tracemalloc
from contextlib import AsyncExitStack

import pytest

from tests.server.test_client_socket import connected
from tests.support import wire
from tests.support.backend import HANG, saying
from tests.support.proxy import until
from tests.support.wire import user

STREAMS = 4
TURN = [user("Go on. " * 200), {"role": "assistant", "content": "And so on. " * 120}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 20_000_000}}
PATHS = "/v1", "/librechat/v1", "/openwebui/v1", "/markdown/v1"


def held_by_the_proxy():
    """The bytes allocated anywhere but in this test, its backend and its client."""
    others = [tracemalloc.Filter(False, f"*/{name}/*") for name in ("aiohttp", "tests")]
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(others).traces)


@pytest.fixture
def traced():
    gc.disable()  # a request that is held by a cycle can wait long for a full collection
    tracemalloc.start()
    yield
    gc.enable()
    tracemalloc.stop()


@pytest.mark.parametrize(
    ("path", "messages"),
    [
        *((f"{base}/chat/completions", [*TURN * 200, user("Hi")]) for base in PATHS),
        ("/v1/messages", [*TURN * 200, user("Hi")]),
        ("/v1/chat/completions", [user([IMAGE])]),
    ],
    ids=[*PATHS, "/v1/messages", "image"],
)
async def test_a_waiting_stream_does_not_hold_its_request(
    backend, proxy, monkeypatch, traced, path, messages
):
    if len(messages) > 1:  # the viewer's last few requests are kept apart from any stream
        monkeypatch.setattr("toolcards.runs.activity._REBUILDS_KEPT", 0)
    backend.responder = lambda seen: saying("Wait", wire.start(1, "f()"), HANG)
    body = json.dumps({"model": "m", "stream": True, "max_tokens": 9, "messages": messages})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    async with AsyncExitStack() as stack:

        async def open_streams(count):
            for _ in range(count):
                reader, writer = await stack.enter_async_context(connected(proxy))
                writer.write((head + body).encode())
                await reader.readuntil(b"Wait")
            await asyncio.sleep(0.1)

        await open_streams(2)
        before = held_by_the_proxy()
        await open_streams(STREAMS)
        assert (held_by_the_proxy() - before) / STREAMS < 64 * 1024


async def test_large_requests_that_wait_for_their_session_hold_up_no_others(backend, proxy):
    backend.say("Busy", HANG)
    large, session = "x" * 300_000, {"x-conversation-id": "busy"}
    async with proxy.open(headers=session) as busy:
        await busy.until(lambda stream: stream.text)
        waiting = [asyncio.create_task(proxy.chat(large, headers=session)) for _ in range(8)]
        await until(lambda: open_streams_are(proxy, 9))
        assert (await proxy.chat(large)).text == "OK"
        assert len(backend.requests) == 2
    assert [stream.text for stream in await asyncio.gather(*waiting)] == ["OK"] * 8


async def open_streams_are(proxy, count):
    return await proxy.metric("toolcards_streams_open") == count
