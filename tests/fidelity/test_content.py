"""No text, reasoning, call, citation or usage is lost in any view."""

import pytest

from tests.fidelity.frames import (
    CALL,
    CALLED,
    USE,
    block,
    call_piece,
    event,
    loop,
    message,
    words,
)
from tests.fidelity.views import WAYS, Way, request_for, ways
from tests.support import wire
from tests.support.backend import saying

URL = "https://a.example/"
# The other ways stream the backend's own deltas, which their clients add up as they would directly.
JOINED_BY_PROXY = [
    *ways("openai", stream=False),
    *ways("anthropic", "ai-sdk", "ag-ui"),
    Way("openwebui", True),
]


def parts(*content):
    return wire.chunk({"content": list(content)})


async def test_mistrals_content_parts(rig):
    rig = await rig()
    thinking = {"type": "thinking", "thinking": [words("Is it?")]}
    rig.plays(*saying(parts(thinking), parts(words("No")), ", it is safe."))
    await rig.each(("Is it?", "No, it is safe."), lambda r: (r.reasoning, r.text))
    tag = wire.done(1, "f()", "r")
    rig.plays(*saying(parts(thinking), parts(words(f"A{tag[:9]}")), f"{tag[9:]}B"))
    with_cards = [way for way in WAYS if way.view in ("cards", "anthropic", "ai-sdk", "ag-ui")]
    await rig.each(("AB", ["f"]), lambda r: (r.text, r.cards), with_cards)


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "Hm"},
        {"reasoning_text": "Hm"},
        {"reasoning": "Hm", "reasoning_content": "Hm"},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hm"}]},
    ],
)
async def test_reasoning_in_any_field(rig, delta):
    rig = await rig()
    rig.plays(*saying(wire.chunk(delta), "A"))
    await rig.each("Hm", lambda reading: reading.reasoning, ways("anthropic", "ai-sdk", "ag-ui"))


async def test_a_refusal_keeps_its_words(rig):
    chat = await rig()
    chat.plays(*saying(wire.chunk({"refusal": "I "}), wire.chunk({"refusal": "won't."})))
    await chat.each("I won't.", lambda reading: reading.text)
    claude = await rig("anthropic")
    stop = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "No."}}
    ending = event("message_delta", delta=stop, usage={"output_tokens": 1})
    claude.plays(message()[0], ending, event("message_stop"))
    await claude.each("No.", lambda reading: reading.text)


async def test_a_call_that_is_in_the_first_event(rig):
    rig = await rig("anthropic")
    usage = {"input_tokens": 1, "output_tokens": 2}
    whole = {"id": "msg_1", "role": "assistant", "content": [USE], "stop_reason": "tool_use"}
    rig.plays(event("message_start", message={**whole, "usage": usage}), event("message_stop"))
    await rig.each((CALLED, (1, 2)), lambda r: (r.calls, r.usage), tools=["get"])


async def test_a_whole_completion_as_the_only_frame(rig):
    rig = await rig()
    choice = {"message": loop(text="A")[1], "finish_reason": "tool_calls"}
    rig.plays(wire.frame({**wire.ENVELOPE, "choices": [choice]}), wire.DONE)
    await rig.each(("A", CALLED), lambda r: (r.text, r.calls), tools=["get"])


def detail(text, **more):
    return {"type": "reasoning.text", "index": 0, "text": text, **more}


def thought(text, **more):
    return {"type": "thinking", "thinking": text, **more}


@pytest.mark.parametrize(
    ("field", "pieces", "whole"),
    [
        ("reasoning_content", ["H", "m"], "Hm"),
        ("reasoning", ["H", "m"], "Hm"),
        (
            "reasoning_details",
            [[detail("H")], [detail("m")], [detail("", signature="s")]],
            [detail("Hm", signature="s")],
        ),
        (
            "thinking_blocks",
            [[thought("H")], [thought("m")], [thought("", signature="s")]],
            [thought("Hm", signature="s")],
        ),
        ("reasoning_opaque", ["sig"], "sig"),
        ("extra_content", [{"google": {"thought_signature": "s"}}] * 2, None),
    ],
)
async def test_reasoning_goes_back_in_the_field_that_it_came_in(rig, field, pieces, whole):
    rig, wanted = await rig(), {**loop()[1], field: whole or pieces[0]}
    for way in WAYS:
        rig.plays(*saying(*(wire.chunk({field: p}) for p in pieces), CALL, finish="tool_calls"))
        reading = await rig.ask(way, repr(way), tools=["get"])
        if way == Way("cards", False):
            assert reading.document["choices"][0]["message"] == wanted
        rig.plays(*saying("OK"))
        sent = await rig.sent(way, loop(prompt=repr(way)), tools=["get"])
        assert sent["messages"][1] == wanted, way


async def test_reasoning_that_the_client_kept_goes_back_in_that_field_too(rig):
    rig, way = await rig(), Way("anthropic", False)
    rig.plays(*saying(wire.chunk({"reasoning": "Hm"}), CALL, finish="tool_calls"))
    content = (await rig.ask(way, tools=["get"])).document["content"]
    path, body = request_for(way, loop(), ["get"])
    body["messages"][1]["content"] = content
    await rig.send(way, path, body)
    assert rig.backend.messages[1] == {**loop()[1], "reasoning": "Hm"}


async def test_a_calls_signature_goes_back_but_not_to_another_api(rig):
    signed = wire.native_call("call_1", "get", '{"a":1}', extra_content={"signature": "s"})
    chat, claude = await rig(), await rig("anthropic", name="other")
    for way in WAYS:
        chat.plays(*saying(signed, finish="tool_calls"))
        await chat.ask(way, repr(way), tools=["get"])
        sent = await chat.sent(way, loop(prompt=repr(way)), tools=["get"])
        assert sent["messages"][1]["tool_calls"][0]["extra_content"] == {"signature": "s"}, way
        claude.plays(*message())
        sent = await claude.sent(way, loop(prompt=repr(way)), tools=["get"])
        assert sent["messages"][1]["content"] == [{**USE, "id": "call_1"}], way


async def test_a_call_that_had_to_be_given_an_id_gets_its_fields_back(rig):
    rig, signed = await rig(), wire.native_call("", "get", '{"a":1}', signature="s")
    rig.plays(*saying(wire.chunk({"reasoning": "Hm"}), signed))
    for way in ways("anthropic", "ai-sdk", "ag-ui"):
        (call_id,) = (await rig.ask(way, tools=["get"])).call_ids
        said = (await rig.sent(way, loop(call_id), tools=["get"]))["messages"][1]
        assert (said["reasoning"], said["tool_calls"][0]["signature"]) == ("Hm", "s"), way


async def test_an_anthropic_citation(rig):
    rig = await rig("anthropic")
    cited = {"type": "web_search_result_location", "url": URL, "title": "T", "cited_text": "c"}
    deltas = {"type": "citations_delta", "citation": cited}, {"type": "text_delta", "text": "fact"}
    rig.plays(*message(*block(0, words("A ")), *block(1, words(""), *deltas)))
    natively = [way for way in WAYS if way.view != "librechat"]
    await rig.each(("A fact", [URL]), lambda r: (r.text[:6], r.sources), natively)
    await rig.each(True, lambda r: f"]({URL})" in r.text, ways("librechat"))
    said = (await rig.ask(Way("cards", False))).document["choices"][0]["message"]
    span = {"url": URL, "title": "T", "start_index": 2, "end_index": 6}
    assert said["annotations"] == [{"type": "url_citation", "url_citation": span}]


ANNOTATED = wire.chunk({"annotations": [{"type": "url_citation", "url_citation": {"url": URL}}]})


@pytest.mark.parametrize(
    "steps",
    [
        ["A", ANNOTATED],
        [ANNOTATED, "A"],
        ["A", wire.done(1, "f()", "r"), ANNOTATED],
        [wire.chunk({"content": "A"}, citations=[URL])] * 2,
    ],
)
async def test_a_chat_backends_sources(rig, steps):
    rig = await rig()
    rig.plays(*saying(*steps))
    await rig.each({URL}, lambda reading: set(reading.sources))


async def test_such_a_source_is_not_sent_on_to_anthropic(rig):
    chat, claude, way = await rig(), await rig("anthropic", name="other"), Way("anthropic", False)
    chat.plays(*saying("A", ANNOTATED))
    content = (await chat.ask(way)).document["content"]
    claude.plays(*message())
    sent = await claude.sent(way, [wire.user("Hi"), wire.assistant(content), wire.user("More")])
    assert sent["messages"][1]["content"] == [words("A")]


def counted(**holder):
    return wire.frame({**wire.ENVELOPE, "choices": [], **holder})


COUNTS = {"prompt_tokens": 7, "completion_tokens": 3}


@pytest.mark.parametrize(
    "frames",
    [
        [wire.STOP, counted(usage=COUNTS)],
        [wire.chunk({}, "stop", usage=COUNTS)],
        [wire.chunk({}, "stop", x_groq={"usage": COUNTS})],
        [counted(choices=[{"delta": {}, "finish_reason": "stop", "usage": COUNTS}])],
        [counted(usage={"prompt_tokens": 7}), wire.STOP, counted(usage={"completion_tokens": 3})],
        [wire.chunk({}, "stop", usage=COUNTS), counted(usage=dict.fromkeys(COUNTS, 0))],
    ],
)
async def test_usage_wherever_it_stands(rig, frames):
    rig = await rig()
    rig.plays(wire.ROLE, "A", *frames, wire.DONE)
    await rig.each((7, 3), lambda reading: reading.usage, JOINED_BY_PROXY[:-1])


async def test_a_backend_that_must_be_asked_for_usage(rig):
    def respond(seen):
        asked = seen.body.get("stream_options", {}).get("include_usage")
        return ["A", wire.STOP, *([counted(usage=COUNTS)] if asked else []), wire.DONE]

    rig = await rig()
    rig.backend.responder = respond
    asking = [*ways("openai", stream=False), *ways("anthropic", "ag-ui")]
    await rig.each((7, 3), lambda reading: reading.usage, asking)


FIRST = call_piece("get", "", id="call_1")


@pytest.mark.parametrize(
    "pieces",
    [
        [FIRST, call_piece(None, "{}"), call_piece(None, '{"a":1}')],
        [FIRST, call_piece(None, '{"a":1}'), call_piece(None, '{"a":1}')],
        [FIRST, call_piece(None, '{"a"'), call_piece(None, ":1}"), call_piece(None, '{"a": 1}')],
        [FIRST, call_piece(None, '{"a"'), call_piece(None, '{"a":1}')],
        [FIRST, call_piece(None, '{"a":1}'), call_piece(None, "{}")],
        [call_piece("g", id="call_1"), call_piece("et"), call_piece(None, '{"a":1}')],
        [FIRST, call_piece("get", '{"a"', id="call_1"), call_piece("get", ":1}", id="call_1")],
        [FIRST, call_piece("", '{"a":1}', id="")],
        [FIRST, call_piece(None, '{"a":1}', id="call_2")],
        [call_piece(None, '{"a":1}', id="call_1"), call_piece("get")],
        [call_piece("get", {"a": 1}, id="call_1", index=None)],
        [call_piece("get", '{"a":1}', id="call_1", index=-1)],
        [call_piece("get", '{"a":1}', id="call_1", custom={"name": "", "input": ""})],
    ],
)
async def test_the_pieces_of_a_call(rig, pieces):
    rig = await rig()
    rig.plays(*saying(*pieces, finish="tool_calls"))
    wanted = CALLED, ["call_1"]
    await rig.each(wanted, lambda r: (r.calls, r.call_ids), JOINED_BY_PROXY, tools=["get"])


@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
async def test_two_calls_of_one_tool_on_one_index(rig, ids):
    rig = await rig()
    pieces = (call_piece("get", f'{{"a":{n}}}', id=one) for n, one in enumerate(ids))
    rig.plays(*saying(*pieces))
    wanted = [("get", {"a": 0}), ("get", {"a": 1})]
    await rig.each(wanted, lambda reading: reading.calls, JOINED_BY_PROXY, tools=["get"])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("between", [b"\n", b"\r\n", b"\r\n\r\n"])
async def test_events_with_any_line_ends_between_them(rig, api, between):
    rig = await rig(api)
    chat = [wire.ROLE, wire.text("A"), wire.text("B"), wire.STOP, wire.DONE]
    frames = chat if api == "openai" else wire.anthropic_reply(words("AB"))
    rig.plays(b"".join(frame[:-2] + between for frame in frames))
    await rig.each(("AB", None), lambda r: (r.text, r.error))


@pytest.mark.parametrize("tag", ["think", "thinking", "thought"])
async def test_a_call_that_is_drafted_in_a_thought_and_then_made(rig, tag):
    rig, call = await rig(), '<tool>{"name":"f","status":"success"}</tool>'
    injected = wire.done(1, "g()", "r")
    rig.plays(*saying(f"<{tag}>I could send {call} ", injected, f"</{tag}>", call))
    with_cards = [way for way in WAYS if way.view in ("cards", "anthropic", "ai-sdk", "ag-ui")]
    wanted = f"<{tag}>I could send {call} </{tag}>", ["g", "f"]
    await rig.each(wanted, lambda r: (r.text, r.cards), with_cards)


async def test_calls_are_restored_after_a_prefix_that_lasted_one_turn(rig):
    rig, tag = await rig(), wire.done(1, "f()", "r")
    for way in [way for way in WAYS if way.view in ("cards", "anthropic", "ai-sdk", "ag-ui")]:
        headers = {"x-conversation-id": repr(way)}
        rig.plays(*saying("A", tag, "B"))
        await rig.ask(way, "It is noon.\nHi", headers=headers)
        said = [wire.user("Hi"), wire.assistant("AB"), wire.user("More")]
        sent = await rig.sent(way, said, headers=headers)
        assert sent["messages"][1] == wire.assistant(f"A{tag}B"), way
    sent = await rig.sent(way, said, headers={"x-conversation-id": "another"})
    assert sent["messages"][1] == wire.assistant("AB")


async def test_a_call_that_open_webui_never_offered_is_a_card(rig):
    rig = await rig()
    rig.plays(*saying("A", CALL, "B"))
    reading = await rig.ask(Way("openwebui", True))
    assert (reading.text, reading.calls, reading.finish) == ("AB", [], "stop")
    assert reading.cards == ["get (outcome unknown): a=1"]
