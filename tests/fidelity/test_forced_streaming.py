"""A client that does not stream gets what the backend would have answered."""

import pytest

from tests.fidelity.frames import CALL, CALLED, document, event, message, words
from tests.fidelity.views import Way, ways
from tests.support import wire
from tests.support.backend import saying

WHOLE = ways(stream=False)
CHAT = ways("openai", stream=False)
COMPLETION = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "choices": [
        {"index": 0, "message": wire.assistant("A", refusal=None), "finish_reason": "stop"}
    ],
}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [words("A")],
    "stop_reason": "end_turn",
    "stop_sequence": None,
    "usage": {"input_tokens": 1, "output_tokens": 2},
}


def choice(reading):
    return reading.document["choices"][0]


def refusing_streams(api):
    answer = document(COMPLETION if api == "openai" else MESSAGE)
    return lambda seen: document({"error": "No"}, 400) if seen.body.get("stream") else answer


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_request_that_warms_the_cache_is_not_streamed(rig, api):
    rig = await rig(api)
    rig.backend.responder = refusing_streams(api)
    await rig.each("A", lambda reading: reading.text, WHOLE, max_tokens=0)
    await rig.each("A", lambda reading: reading.text, CHAT, max_completion_tokens=0)


@pytest.mark.parametrize(
    "settings", [{"audio": {"format": "wav"}}, {"best_of": 2}, {"prompt_logprobs": 0}]
)
async def test_what_cannot_be_streamed(rig, settings):
    rig = await rig()
    rig.backend.responder = refusing_streams("openai")
    await rig.each(COMPLETION["choices"][0], choice, CHAT, **settings)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_it_can_be_turned_off(rig, api):
    rig = await rig(api, always_stream=False)
    rig.backend.responder = refusing_streams(api)
    await rig.each("A", lambda reading: reading.text, WHOLE)
    assert not any("stream_options" in seen.body for seen in rig.backend.requests)
    own = await rig.ask(Way("markdown" if api == "openai" else "anthropic", False))
    assert own.document == (COMPLETION if api == "openai" else MESSAGE)


async def test_a_streamed_call_that_ends_in_stop(rig):
    rig = await rig()
    rig.plays(*saying(CALL, finish="stop"))
    await rig.each(("tool_calls", CALLED), lambda r: (r.finish, r.calls), WHOLE, tools=["get"])


async def test_a_call_of_a_custom_tool_keeps_its_type(rig):
    rig = await rig()
    first = {
        "index": 0,
        "id": "call_1",
        "type": "custom",
        "custom": {"name": "sql", "input": "{SE"},
    }
    pieces = first, {"index": 0, "custom": {"input": "LECT"}}
    rig.plays(*saying(*(wire.chunk({"tool_calls": [p]}) for p in pieces), finish="tool_calls"))
    wanted = [{"id": "call_1", "type": "custom", "custom": {"name": "sql", "input": "{SELECT"}}]
    whole = [way for way in CHAT if way.view != "librechat"]
    await rig.each(wanted, lambda r: choice(r)["message"]["tool_calls"], whole)


async def test_fields_that_are_repeated_and_fields_that_go_on(rig):
    def piece(text, hate):
        about = {
            "content_filter_results": {"hate": hate},
            "logprobs": {"content": [{"token": text}]},
        }
        delta = {"role": "assistant", "content": text, "refusal": None}
        choices = [{"index": 0, "delta": delta, "stop_reason": None, **about}]
        return wire.frame({**wire.ENVELOPE, "system_fingerprint": None, "choices": choices})

    rig, safe = await rig(), {"filtered": False, "severity": "safe"}
    filters = {"id": "", "model": "", "created": 0, "choices": [], "prompt_filter_results": [1]}
    rig.plays(wire.frame(filters), piece("A", safe), piece("B", safe), wire.STOP, wire.DONE)
    reading = await rig.ask(Way("markdown", False))
    assert reading.document == {
        **wire.ENVELOPE,
        "object": "chat.completion",
        "system_fingerprint": None,
        "prompt_filter_results": [1],
        "choices": [
            {
                "index": 0,
                "message": wire.assistant("AB", refusal=None),
                "finish_reason": "stop",
                "stop_reason": None,
                "content_filter_results": {"hate": safe},
                "logprobs": {"content": [{"token": "A"}, {"token": "B"}]},
            }
        ],
    }
    await rig.each(choice(reading), choice, CHAT)


@pytest.mark.parametrize(
    ("kind", "status"),
    [("overloaded_error", 529), ("rate_limit_error", 429), ("invalid_request_error", 400)],
)
@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_an_error_as_the_first_event(rig, api, kind, status):
    rig = await rig(api)
    rig.plays(event("error", error={"type": kind, "message": "Later"}))

    def refusal(reading):
        return reading.status, reading.error["type"], reading.headers.get("x-should-retry")

    await rig.each((status, kind, None), refusal, WHOLE)
    if api == "anthropic":
        await rig.each(kind, lambda r: r.error["type"], ways("openai", "anthropic", stream=True))


async def test_such_an_error_after_a_card_may_not_be_retried(rig):
    rig = await rig("anthropic")
    said = wire.anthropic_reply(words(wire.done(1, "f()", "r")))[1:-2]
    rig.plays(*message(*said, event("error", error={"type": "overloaded_error", "message": "No"})))
    await rig.each((502, "false"), lambda r: (r.status, r.headers["x-should-retry"]), WHOLE)
    assert (await rig.ask(Way("anthropic", True))).error["type"] == "invalid_request_error"


async def test_length_beside_an_error(rig):
    rig = await rig()
    rig.plays(wire.ROLE, "Half", wire.chunk({}, "length", error={"message": "Cut"}), wire.DONE)
    reading_endings = [*WHOLE, Way("anthropic", True), Way("ai-sdk", True)]
    wanted = 200, "Half", "length", None
    await rig.each(wanted, lambda r: (r.status, r.text, r.finish, r.error), reading_endings)
