"""Upstreams that fail, clients that leave, and the limits."""

import asyncio
import gzip
import json
import socket

import openai
import pytest

from tests.support import pure, wire
from tests.support.backend import CUT, HANG, Head, saying
from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import Stream, done, start, user
from toolcards.store import schema

BEGUN = [wire.ROLE, "Said", start(1, "f()"), " and <to"]
FAULTS = {
    "upstream_cut": [CUT],
    "upstream_silent": [HANG],
    "upstream_error": [wire.frame({"error": {"message": "Out of memory"}})],
    "upstream_invalid": [b"data: {nope\n\n", "Never shown"],
    "frame_too_large": ["x" * 5000],
}
LIMITS = {"frame_bytes": 4000, "upstream_silence_seconds": 0.5}


def limits_for(code):
    return LIMITS if code == "upstream_silent" else {"frame_bytes": LIMITS["frame_bytes"]}


@pytest.mark.parametrize("code", FAULTS)
async def test_a_fault_frees_held_text_interrupts_cards_and_ends_in_an_error(backend, launch, code):
    proxy = await launch(limits=limits_for(code))
    backend.responder = lambda seen: [*BEGUN, *FAULTS[code]]
    cards, markdown, tags = await asyncio.gather(
        *(proxy.chat(base=base) for base in ("/v1", "/markdown/v1", "/tags/v1"))
    )
    for stream in (cards, markdown, tags):
        assert (stream.error["code"], stream.finishes, stream.done) == (code, [], False)
        assert "error" in stream.frames[-1]
    assert (cards.text, cards.cards[0]["state"]) == ("Said and <to", "interrupted")
    assert markdown.text.endswith(" and <to\n\n**⏹️ 1. f** interrupted\n\n")
    assert tags.text.endswith(' and <to<tool id="1" state="done">(interrupted)</tool>')
    assert len(backend.requests) == 3
    assert {reply["state"] for reply in rows(proxy.store, schema.replies)} == {"error"}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("script", [[*BEGUN, CUT], [CUT]])
async def test_the_sdk_sees_a_cut_and_does_not_run_the_turn_again(backend, proxy, script, stream):
    backend.send(*script)
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="k") as client:
        with pytest.raises(openai.APIError, match="upstream"):
            reply = await client.chat.completions.create(
                model="m", messages=[user("Go")], stream=stream
            )
            [chunk async for chunk in reply]
    assert len(backend.requests) == 1


async def test_a_cut_reply_that_was_not_streamed_keeps_what_had_come(backend, proxy):
    backend.send(*BEGUN, CUT)
    response = await proxy.post(stream=False)
    partial = response.json()["partial"]
    assert response.status_code == 502
    assert partial["choices"][0]["message"]["content"] == "Said and <to"
    assert partial["tool_cards"][0]["state"] == "interrupted"


def test_a_cut_at_any_byte_loses_nothing_that_came_whole():
    frames = wire.recording("slow")
    data, whole = b"".join(frames), pure.run(frames)
    finished = data.index(b"}\n\ndata: [DONE]") + 1
    for at in range(len(data)):
        stream = pure.run([data[:at]])
        arrived = pure.run([data[: data.rfind(b"\n\n", 0, at + 2) + 1]])
        assert (stream.text, stream.cards) == (arrived.text, arrived.cards)
        assert whole.text.startswith(stream.text)
        assert all(card["state"] != "running" for card in stream.cards)
        assert (stream.done, stream.error is None) == (at >= finished,) * 2


async def test_the_same_over_sockets(backend, proxy):
    data = b"".join(wire.recording("slow"))
    for at in range(1, len(data), 41):
        backend.send(data[:at], CUT)
        stream, wanted = await proxy.chat(), pure.run([data[:at]])
        assert (stream.text, stream.error, stream.done) == (wanted.text, wanted.error, wanted.done)


async def test_an_upstream_that_refuses_connections(launch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = await launch({"url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1?key=hidden"})
        for response in (await proxy.post(), await proxy.http.get("/v1/models")):
            assert response.status_code == 502
            assert response.json()["error"] == {
                "type": "toolcards_error",
                "code": "upstream_unreachable",
                "message": "No answer from the upstream test: connection refused.",
            }


@pytest.mark.parametrize(
    ("script", "status", "cause"),
    [
        ([Head(200, "text/html"), b"<html>Please sign in</html>"], 502, "text/html"),
        ([Head(200, "application/json"), b'{"error": "No such agent"}'], 502, "No such agent"),
        ([Head(200, "application/json"), b'{"choices": [{"mess'], 502, "JSON"),
        ([Head(200, "application/json")], 502, "not a chat reply"),
        ([HANG], 504, "silent"),
    ],
)
async def test_an_answer_that_is_no_reply(backend, launch, script, status, cause):
    proxy = await launch(limits=LIMITS if status == 504 else {})
    backend.send(*script)
    response = await proxy.post()
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b'{"error": "No such agent"}', "No such agent"), (b"<html>Sign in</html>", "markup")],
)
async def test_an_answer_that_only_calls_itself_a_stream(backend, proxy, body, cause):
    backend.send(body)
    assert cause in (await proxy.chat()).error["message"]


@pytest.mark.parametrize("kind", ["text/event-stream", "application/json"])
@pytest.mark.parametrize("opening", [b"", b"{", b"data:"])
@pytest.mark.parametrize("blanks", [[b" " * 5000], [b" " * 3000, 0.02, b" " * 3000]], ids=len)
async def test_blanks_count_towards_the_frame_limit(backend, launch, kind, opening, blanks):
    proxy = await launch(limits={"frame_bytes": 4000})
    backend.send(Head(content_type=kind), opening + blanks[0], *blanks[1:], HANG)
    response = await proxy.post(stream=False)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "frame_too_large")


@pytest.mark.parametrize(
    ("rest", "whole"),
    [([CUT], False), ([wire.chunk({}, "stop", index=1), CUT], True), ([wire.DONE], True)],
)
async def test_a_cut_between_two_choices_is_no_clean_stop(backend, proxy, rest, whole):
    backend.send(wire.ROLE, "First", wire.STOP, *rest)
    stream = await proxy.chat(n=2)
    assert (stream.text, stream.done, stream.error is None) == ("First", whole, whole)


async def test_a_key_that_an_upstream_echoes_is_not_stored(backend, proxy):
    backend.send(Head(401, "text/plain"), b"Bad key sk-private")
    backend.send(wire.frame({"error": {"message": "Bad key sk-private"}}))
    for _ in range(2):
        await proxy.post(headers={"Authorization": "Bearer sk-private"})
    errors = [reply["error"] for reply in rows(proxy.store, schema.replies)]
    assert [error.endswith("Bad key [key]") for error in errors] == [True, True]


async def test_heartbeats_flow_while_text_is_held(backend, launch):
    proxy = await launch(limits={"heartbeat_seconds": 0.05})
    backend.say("A", '<tool id="1" state="start">f(', *["x", 0.01] * 2000)
    async with proxy.open() as live:
        stream = await live.until(lambda stream: stream.raw.count(b": keep-alive\n") >= 3)
    assert stream.text == "A"


async def test_the_cap_on_open_streams(backend, launch):
    proxy, go = await launch(limits={"open_streams": 1}), asyncio.Event()
    backend.say(go)
    async with proxy.open() as live:
        refused = await proxy.post()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        go.set()
        await live.rest()
    assert (await proxy.chat()).done
    assert len(backend.requests) == 2


async def test_request_size_and_depth(backend, launch):
    proxy = await launch(limits={"request_bytes": 5000})

    async def status(content, **headers):
        response = await proxy.http.post("/v1/chat/completions", content=content, headers=headers)
        return response.status_code

    def body(content, depth=1):
        text = json.dumps({"model": "m", "messages": [user(content)], "x": None})
        return text.replace("null", "[" * depth + "]" * depth).encode()

    async def in_chunks():
        yield body("x" * 6000)

    zipped = {"content-encoding": "gzip"}
    assert await status(body("x" * 6000)) == await status(in_chunks()) == 413
    assert await status(gzip.compress(body("x" * 10**6)), **zipped) == 413
    assert await status(body("x", 200)) == await status(b"not gzip", **zipped) == 400
    assert await status(gzip.compress(body("x"))[:-4], **zipped) == 400
    assert backend.requests == []
    assert await status(body('\\"' + "[" * 300, 199)) == 200
    assert await status(gzip.compress(body("x")), **zipped) == 200


@pytest.mark.slow
async def test_a_slow_reader_holds_the_upstream_back_and_loses_nothing(backend, proxy):
    piece, reached_end = "x" * 2**16, asyncio.Event()

    def script(seen):
        yield from saying(*[piece] * 1000)
        reached_end.set()

    backend.responder = script
    async with proxy.open() as live:
        await asyncio.sleep(0.5)
        assert not reached_end.is_set()  # 64 MB is far more than the sockets between can hold
        raw = b"".join([data async for data in live.pieces])
    assert len(Stream(raw).text) == len(piece) * 1000


async def test_clients_that_leave_at_any_moment_leave_nothing_behind(backend, proxy):
    backend.responder = lambda seen: saying(*["A", 0.002, start(1, "f()"), 0.002] * 3, HANG)
    before = len(asyncio.all_tasks())
    for wait in range(40):
        asking = asyncio.create_task(proxy.post(stream=wait % 4 > 0))
        await asyncio.sleep(wait / 2000)
        asking.cancel()
    async with proxy.open() as live:
        await live.until(lambda stream: stream.cards)
    await until(lambda: all(seen.ended.is_set() for seen in backend.requests))
    await until(lambda: len(asyncio.all_tasks()) <= before)
    assert await proxy.metric("toolcards_streams_open") == 0
    assert {card["state"] for card in rows(proxy.store, schema.cards)} == {"interrupted"}


async def test_a_drain_lets_replies_finish_and_interrupts_the_late(backend, launch, caplog):
    proxy, go = await launch(limits={"drain_seconds": 1}), asyncio.Event()
    backend.say(start(1, "f()"), go, done(1, "f()", "r"))
    backend.say(start(1, "f()"), HANG)
    async with proxy.open() as quick, proxy.open() as late:
        proxy.stop()
        go.set()
        finished, cut = await quick.rest(), await late.rest()
    assert (finished.cards[0]["state"], finished.done) == ("success", True)
    assert (cut.cards[0]["state"], cut.error["code"]) == ("interrupted", "shutting_down")
    await proxy.serving
    assert "Interrupted 1 streams" in caplog.text
    assert [card["state"] for card in rows(proxy.store, schema.cards)] == ["success", "interrupted"]


@pytest.mark.parametrize(("status", "attempts"), [(500, 1), (504, 1), (429, 2), (503, 2)])
async def test_the_sdk_repeats_only_what_was_turned_away(backend, proxy, status, attempts):
    backend.responder = lambda seen: [Head(status, headers={"retry-after-ms": "1"})]
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="k", max_retries=1) as client:
        with pytest.raises(openai.APIStatusError):
            await client.chat.completions.create(model="m", messages=[user("Go")])
    assert len(backend.requests) == attempts


@pytest.mark.parametrize("pieces", [1, 3])
@pytest.mark.slow
async def test_a_client_that_stops_reading_gives_up_its_place(backend, launch, pieces):
    proxy = await launch(limits={"upstream_silence_seconds": 0.5})
    backend.say(*["x" * 12_000_000] * pieces)

    async def none_open():
        return not await proxy.metric("toolcards_streams_open")

    async with proxy.open():
        await until(none_open)
