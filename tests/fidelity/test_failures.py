"""A failure is a failure in every view and in the store, and no client gets a cut call to run."""

import pytest

from tests.fidelity.frames import (
    CALL,
    CALLED,
    USE,
    block,
    call_piece,
    document,
    event,
    input_piece,
    message,
    stored,
    words,
)
from tests.fidelity.views import WAYS, Way, ways
from tests.support import wire
from tests.support.backend import saying

TRANSLATED = [way for way in WAYS if way.api != "anthropic"]
OPENING = {**USE, "input": {}}


def failed(reading):
    return bool(reading.error), reading.calls


def ending(reading):
    """AG-UI has no reason for an ending."""
    return reading.finish or "length", reading.calls, reading.error


@pytest.mark.parametrize(
    "reason",
    [
        "error",
        "insufficient_system_resource",
        "abort",
        "ERROR_LIMIT",
        "function_call_filter: MALFORMED_FUNCTION_CALL",
        "tool_use_failed",
    ],
)
async def test_a_finish_reason_that_means_failure(rig, reason):
    rig = await rig()
    rig.plays(*saying("Half", CALL, finish=reason))
    await rig.each((True, []), failed, tools=["get"])
    assert stored(rig.proxy, "SELECT state, text FROM toolcards_replies") == [
        ("error", "Half")
    ] * len(WAYS)


async def test_such_a_reason_in_a_whole_completion(rig):
    rig = await rig()
    rig.plays(*document({"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}))
    await rig.each((True, []), failed)


@pytest.mark.parametrize(
    "error",
    [
        {"object": "error", "message": "Out of memory", "code": 500},
        {"type": "error", "message": "Out of memory"},
        {"detail": "Out of memory"},
        {"choices": None, "base_resp": {"status_code": 1008, "status_msg": "Out of memory"}},
        {"choices": [{"delta": {}, "error": {"message": "Out of memory"}}]},
    ],
)
async def test_an_error_in_any_shape(rig, error):
    rig = await rig()
    for script in (saying("Half", wire.frame(error)), document(error)):
        rig.plays(*script)
        await rig.each("Out of memory", lambda reading: reading.error["message"])


@pytest.mark.parametrize(
    "frame",
    [
        wire.frame({"error": {"message": "Out of memory"}}),
        wire.frame({"message": "Out of memory"}, "error"),
        b"event: error\ndata: Out of memory\n\n",
    ],
)
async def test_a_gateways_error_in_a_messages_stream(rig, frame):
    rig = await rig("anthropic")
    rig.plays(*message(frame))
    await rig.each("Out of memory", lambda reading: reading.error["message"])


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("length", "length"),
        ("MAX_TOKENS", "length"),
        ("model_length", "length"),
        ("content_filter: RECITATION", "content_filter"),
        ("SAFETY", "content_filter"),
    ],
)
async def test_a_reply_that_was_stopped_hands_over_no_call(rig, reason, finish):
    rig = await rig()
    rig.plays(*saying("Half", CALL, finish=reason))
    others = [*ways("anthropic"), *ways("ai-sdk")]
    await rig.each((finish, [], None), ending, others, tools=["get"])
    await rig.each([], lambda r: r.calls, [*ways("ag-ui"), Way("openwebui", True)], tools=["get"])


@pytest.mark.parametrize("arguments", ['{"a": "cu', '{"a": 1', '{"a": [tr', '{"a": "\\u00'])
async def test_a_call_that_ends_in_mid_object_is_cut_whatever_the_reason(rig, arguments):
    chat = await rig()
    chat.plays(*saying(call_piece("get", arguments, id="call_1"), finish="tool_calls"))
    await chat.each([], lambda reading: reading.calls, tools=["get"])
    claude = await rig("anthropic")
    claude.plays(*message(*block(0, OPENING, input_piece(arguments)), stop="tool_use"))
    await claude.each(("length", [], None), ending, TRANSLATED, tools=["get"])
    assert (await claude.ask(Way("anthropic", False), tools=["get"])).calls == []


async def test_a_call_that_is_whole_but_badly_written_goes_to_the_client(rig):
    rig = await rig()
    rig.plays(*saying(call_piece("get", "{a: 1}", id="call_1"), finish="tool_calls"))
    wrapped = [("get", {"arguments": "{a: 1}"})]
    await rig.each(wrapped, lambda r: r.calls, ways("anthropic", "ai-sdk", "ag-ui"), tools=["get"])


async def test_a_whole_call_in_a_translated_reply_that_was_cut_short(rig):
    rig = await rig("anthropic")
    rig.plays(*wire.anthropic_reply(USE, stop="max_tokens"))
    await rig.each([], lambda reading: reading.calls, TRANSLATED, tools=["get"])


async def test_calls_that_anthropic_rejected(rig):
    rig = await rig("anthropic")
    rig.plays(*wire.anthropic_reply(USE, stop="schema_enforcement_failed"))
    await rig.each((True, []), failed, TRANSLATED, tools=["get"])
    assert stored(rig.proxy, "SELECT DISTINCT state FROM toolcards_replies") == [("error",)]
    await rig.each("schema_enforcement_failed", lambda r: r.finish, ways("anthropic"))


async def test_no_frame_of_a_rejected_call_reaches_a_chat_client(rig):
    rig = await rig("anthropic")
    rig.plays(*wire.anthropic_reply(USE, stop="schema_enforcement_failed"))
    relay = [{"type": "function", "function": {"name": "tool_mcp_toolcards"}}]
    for base in ("/v1", "/librechat/v1", "/openwebui/v1"):
        assert b"toolu_1" not in (await rig.proxy.chat(base=base, tools=relay)).raw


async def test_an_incomplete_block_is_not_run(rig):
    rig = await rig("anthropic")
    incomplete = block(0, OPENING, input_piece('{"a":1}'), incomplete=True)
    rig.plays(*message(*incomplete, stop="max_tokens"))
    await rig.each(("length", [], None), ending, tools=["get"])
    left_out = {"type": "incomplete_tool_use", "name": "get", "tool_use_id": "toolu_1"}
    wanted = [{**left_out, "partial_json": '{"a":1}'}]
    await rig.each(wanted, lambda r: r.document["incomplete_content"], ways("anthropic"))
    rig.plays(*message(*incomplete, stop="tool_use"))
    await rig.each([], lambda reading: reading.calls, tools=["get"])


@pytest.mark.parametrize(
    "abandoned",
    [
        ({**OPENING, "id": "toolu_0"}, input_piece('{"a": 0')),
        ({**OPENING, "type": "server_tool_use"}, input_piece("{")),
        (words(""), {"type": "text_delta", "text": "Hm <"}),
    ],
)
async def test_a_fallback_model_takes_the_place_of_an_incomplete_block(rig, abandoned):
    rig = await rig("anthropic")
    fallback = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "other"}}
    frames = [*block(0, *abandoned, incomplete=True), *block(0, fallback)]
    rig.plays(*message(*frames, *block(1, OPENING, input_piece('{"a":1}')), stop="tool_use"))
    await rig.each((CALLED, []), lambda r: (r.calls, r.cards), tools=["get"])
    wanted = ("other", [fallback, USE])
    await rig.each(wanted, lambda r: wire.pick(r.document, "model", "content"), ways("anthropic"))


async def test_a_call_whose_block_never_stops(rig):
    rig = await rig("anthropic")
    frames = block(0, OPENING, input_piece('{"a":1}'))[:-1]
    rig.plays(message()[0], *frames, event("message_stop"))
    await rig.each((True, []), failed, tools=["get"])


async def test_two_messages_that_a_gateway_spliced(rig):
    rig = await rig("anthropic")
    second = [frame.replace(b"msg_1", b"msg_2") for frame in wire.anthropic_reply(USE)]
    rig.plays(*wire.anthropic_reply(USE)[:-4], *second)
    await rig.each((True, []), failed, tools=["get"])


@pytest.mark.parametrize("stop", ["pause_turn", "compaction", "server_timeout"])
async def test_a_paused_turn_is_no_plain_stop(rig, stop):
    rig = await rig("anthropic")
    rig.plays(*wire.anthropic_reply(words("So far"), stop=stop))
    await rig.each(("length", [], None), ending, TRANSLATED)
    await rig.each(stop, lambda reading: reading.finish, ways("anthropic"))


@pytest.mark.parametrize(
    ("result", "state"),
    [
        ('{"output":"cat: x: No such file","exit_code":1,"error":null}', "error"),
        ('{"stdout":"","stderr":"no","returncode":2}', "error"),
        ('{"output":"fine","exit_code":0,"error":null}', "success"),
    ],
)
async def test_a_result_that_reports_failure(rig, result, state):
    rig = await rig()
    rig.plays(*saying(wire.start(1, "terminal(a=1)"), wire.done(1, "terminal(a=1)", result)))
    await rig.each(None, lambda reading: reading.error)
    assert stored(rig.proxy, "SELECT state FROM toolcards_cards") == [(state,)] * len(WAYS)
