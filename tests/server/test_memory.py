"""What a stream holds while it waits, and once it is over."""

import asyncio
import gc
import json
import tracemalloc
from contextlib import AsyncExitStack

import pytest

from tests.backends.test_recordings import APIS, recorded
from tests.fidelity.conftest import rig
from tests.fidelity.views import WAYS
from tests.server.test_client_socket import REQUEST, connected
from tests.support import wire
from tests.support.backend import HANG, saying
from tests.support.proxy import until
from tests.support.wire import user
from toolcards.protocols.decoder import Decoder
from toolcards.protocols.encoder import Encoder
from toolcards.runs.pipeline import Pipeline
from toolcards.server.client_socket import ClientSocket

__all__ = ["rig"]
pytestmark = pytest.mark.slow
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


@pytest.fixture
def left_in_cycles():
    """Names the objects of a turn or a connection that only a collection would have freed."""

    def collect():
        gc.collect()
        kinds = Decoder, Encoder, Pipeline, ClientSocket
        return {type(o).__name__ for o in gc.garbage if issubclass(type(o), kinds)}

    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    yield collect
    gc.set_debug(0)
    gc.garbage.clear()


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("share", [1, 0.5], ids=["whole", "cut"])
async def test_a_turn_is_freed_when_it_ends(rig, left_in_cycles, name, share):
    client, data = await rig(APIS[name]), recorded(name)
    client.plays(data[: int(len(data) * share)])
    for way in WAYS:
        await client.ask(way)
    assert left_in_cycles() == set()


async def test_a_turn_with_markup_is_freed_when_it_ends(rig, left_in_cycles):
    client = await rig()
    client.plays(b"".join(wire.recording("parallel")))
    for way in WAYS:
        await client.ask(way)
    assert left_in_cycles() == set()


@pytest.mark.parametrize("base", PATHS)
async def test_a_turn_is_freed_when_its_client_leaves(backend, proxy, left_in_cycles, base):
    backend.say("Wait", wire.start(1, "f()"), HANG)
    async with connected(proxy) as (reader, writer):
        writer.write(REQUEST.replace(b"/v1", base.encode(), 1))
        await reader.readuntil(b"Wait")
    await until(lambda: open_streams_are(proxy, 0))
    assert left_in_cycles() == set()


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
