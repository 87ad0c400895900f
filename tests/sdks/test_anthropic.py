"""What is particular to /v1/messages: losing nothing, whole replies, and its history."""

import json

import anthropic
import pytest

from tests.sdks.clients import sdk
from tests.support import wire
from tests.support.backend import CUT, Head
from tests.support.wire import anthropic_reply, assistant, done, start, user
from toolcards.model.cards import INTERRUPTED, NOT_RUN

ANTHROPIC = {"api": "anthropic"}
CACHED = {"cache_control": {"type": "ephemeral"}}
THOUGHT = {"type": "thinking", "thinking": "Hmm.", "signature": "sig"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "x"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
ASK = {"type": "tool_use", "id": "toolu_1", "name": "ask", "input": {"q": "x"}}
CITATION = {"type": "char_location", "cited_text": "x", "document_index": 0}
ADD = done(1, "add(a=1)", "42")


def text(words, **more):
    return {"type": "text", "text": words, **more}


def events(raw):
    frames = [frame.split("\n") for frame in raw.decode().split("\n\n") if frame]
    found = [json.loads(data.removeprefix("data: ")) for _, data in frames]
    assert [name for name, _ in frames] == [f"event: {event['type']}" for event in found]
    return found


def kinds(messages):
    return [(m["role"], *(block["type"] for block in m["content"])) for m in messages]


def rich_reply(first="Look."):
    redacted = {"type": "redacted_thinking", "data": "xyz"}
    blocks = THOUGHT, redacted, text(first), SEARCH, FOUND, text("Cited."), text("Plain."), ASK
    frames = anthropic_reply(*blocks, stop="tool_use")
    cite = {"type": "citations_delta", "citation": CITATION}
    at = next(n for n, frame in enumerate(frames) if b'"index": 5' in frame) + 1
    frames.insert(
        at, wire.frame({"type": (t := "content_block_delta"), "index": 5, "delta": cite}, t)
    )
    return frames


async def post(proxy, messages, headers=None, **more):
    body = {"model": "m", "max_tokens": 99, "messages": messages, **more}
    return await proxy.http.post("/v1/messages", json=body, headers=headers)


async def content(proxy, messages, **more):
    response = await post(proxy, messages, **more)
    assert response.status_code == 200, response.text
    return response.json()["content"]


async def test_an_anthropic_upstream_loses_nothing_either_way(launch, backend):
    backend.send(*rich_reply())
    headers = {"x-api-key": "key", "anthropic-beta": "a,b", "anthropic-version": "2023-01-01"}
    response = await post(
        await launch(ANTHROPIC),
        [user([text("Hi", **CACHED)])],
        headers,
        system=[text("Be brief.", **CACHED)],
        thinking={"type": "enabled", "budget_tokens": 1024},
        novelty=True,
        stream=True,
    )
    assert events(response.content) == events(b"".join(rich_reply()))
    assert backend.requests[0].raw == response.request.content
    assert backend.requests[0].headers.items() >= headers.items()


@pytest.mark.parametrize("streamed", [True, False], ids=["from a stream", "from a document"])
async def test_a_whole_message_loses_nothing(launch, backend, streamed):
    cited = text("Cited.", citations=[CITATION])
    redacted = {"type": "redacted_thinking", "data": "xyz"}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [THOUGHT, redacted, text("Look."), SEARCH, FOUND, cited, text("Plain."), ASK],
        "stop_reason": "tool_use",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }
    document = [Head(200, "application/json"), json.dumps(message).encode()]
    backend.send(*(rich_reply() if streamed else document))
    assert (await post(await launch(ANTHROPIC), [user("Hi")])).json() == message


async def test_cards_among_native_blocks_come_back_in_order(launch, backend):
    backend.send(*rich_reply(f"A{ADD}B <"))
    backend.send(*anthropic_reply(text("OK")))
    async with sdk(await launch(ANTHROPIC)) as client:
        ask = {"model": "m", "max_tokens": 9, "thinking": {"type": "enabled", "budget_tokens": 1}}
        async with client.beta.messages.stream(messages=[user("Hi")], **ask) as stream:
            first = await stream.get_final_message()
        result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "yes", **CACHED}
        history = [user("Hi"), assistant(first.content), user([result])]
        await client.beta.messages.create(messages=history, **ask)
    texts = [(b.text, bool(b.citations)) for b in first.content if b.type == "text"]
    assert texts == [("A", False), ("B <", False), ("Cited.", True), ("Plain.", False)]
    assert kinds(backend.messages[:3]) == [
        ("user", "text"),
        ("assistant", "thinking", "redacted_thinking", "text", "tool_use"),
        ("user", "tool_result"),
    ]
    assert backend.messages[1]["content"][0] == THOUGHT
    assert backend.messages[3:] == [
        assistant(
            [text("B <"), SEARCH, FOUND, text("Cited.", citations=[CITATION]), text("Plain."), ASK]
        ),
        user([result]),
    ]
    assert backend.requests[1].body["thinking"] == ask["thinking"]


async def test_a_paused_turn_goes_on(launch, backend):
    proxy = await launch(ANTHROPIC)
    backend.send(*anthropic_reply(text("A"), SEARCH, stop="pause_turn"))
    backend.send(*anthropic_reply(FOUND, text("B")))
    backend.send(*anthropic_reply(text("OK")))
    paused = (await post(proxy, [user("Hi")])).json()
    assert wire.pick(paused, "content", "stop_reason") == ([text("A"), SEARCH], "pause_turn")
    history = [user([text("Hi")]), assistant(paused["content"])]
    rest = await content(proxy, history)
    assert (backend.messages, rest) == (history, [FOUND, text("B")])
    await content(proxy, [*history, assistant(rest), user("More")])
    sent = [b for m in backend.messages if m["role"] == "assistant" for b in m["content"]]
    assert sent == [text("A"), SEARCH, FOUND, text("B")]


async def test_a_whole_message_from_a_chat_upstream(proxy, backend):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 2,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    last = wire.frame({**wire.ENVELOPE, "choices": [], "usage": usage})
    backend.send(wire.ROLE, "A", start(1, "add(a=1)"), "B", ADD, wire.STOP, last, wire.DONE)
    async with sdk(proxy) as client:
        ask = {"model": "m", "max_tokens": 9, "system": "Be brief."}
        first = await client.messages.create(messages=[user("Hi")], **ask)
        history = [user("Hi"), assistant(first.content), user("More")]
        await client.messages.create(messages=history, **ask)
    card = first.content[1].id
    assert first.to_dict(warnings=False) == {
        "id": first.id,
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [
            text("A"),
            {
                "type": "mcp_tool_use",
                "id": card,
                "name": "add",
                "server_name": "toolcards",
                "input": {"a": 1},
            },
            text("B"),
            {
                "type": "mcp_tool_result",
                "tool_use_id": card,
                "is_error": False,
                "content": [text("42")],
            },
        ],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 2},
    }
    system = {"role": "system", "content": "Be brief."}
    assert backend.messages == [system, user("Hi"), assistant(f"A{ADD}B"), user("More")]


@pytest.mark.parametrize(
    ("finish", "stop"),
    [("length", "max_tokens"), ("content_filter", "refusal"), ("tool_calls", "end_turn")],
)
async def test_stop_reasons(proxy, backend, finish, stop):
    backend.say("A", finish=finish)
    assert (await post(proxy, [user("Hi")])).json()["stop_reason"] == stop


def as_sent(blocks):
    return blocks


def as_text_alone(blocks):
    return "".join(block.get("text", "") for block in blocks)


def without_cards(blocks):
    return [block for block in blocks if not block["type"].startswith("mcp_")]


def with_null_fields(blocks):
    """What `model_dump()` makes of them."""
    return [{**b, "citations": None} if b["type"] == "text" else b for b in blocks]


@pytest.mark.parametrize("kept", [as_sent, as_text_alone, without_cards, with_null_fields])
@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_inline_history_whatever_the_client_kept(launch, backend, api, kept):
    proxy, said = await launch({"api": api, "history": "inline"}), f"A {ADD} B"
    if api == "openai":
        backend.say(wire.chunk({"reasoning_content": "Hmm."}), said)
    else:
        backend.send(*anthropic_reply(THOUGHT, text(said)))
        backend.send(*anthropic_reply(text("OK")))
    blocks = await content(proxy, [user("Hi")])
    await content(proxy, [user("Hi"), assistant(kept(blocks)), user("More")])
    _, answer, _ = backend.messages
    if api == "openai":
        assert answer == assistant(said)
    else:
        assert (answer["content"][0], as_text_alone(answer["content"])) == (THOUGHT, said)


async def test_cards_that_the_store_does_not_have_are_read_from_their_blocks(launch, backend):
    proxy = await launch(ANTHROPIC)
    backend.responder = lambda seen: anthropic_reply(text("OK"))
    pending = '<tool>{"name": "later"}</tool>'
    backend.send(*anthropic_reply(text(f"{ADD}\n\n{pending}{start(2, 'slow()')}")))
    blocks = await content(proxy, [user("Hi")], headers={"x-api-key": "one"})
    blocks[-1].update(CACHED)
    history = [user("Hi"), assistant(blocks), user("More")]
    await content(proxy, history, headers={"x-api-key": "one"})
    restored = backend.messages
    await content(proxy, history, headers={"x-api-key": "another"})
    assert backend.messages == restored
    assert kinds(restored[1:]) == [
        ("assistant", *["tool_use"] * 3),
        ("user", *["tool_result"] * 3, "text"),
    ]
    results = [(b["content"], "cache_control" in b) for b in restored[2]["content"][:3]]
    assert results == [("42", False), (NOT_RUN, True), (INTERRUPTED, False)]


@pytest.mark.parametrize("mode", ["inline", "native", "off"])
async def test_a_cache_breakpoint_on_a_card_is_kept(launch, backend, mode):
    proxy = await launch({**ANTHROPIC, "history": mode})
    backend.responder = lambda seen: anthropic_reply(text(f"A{ADD}"))
    blocks = await content(proxy, [user("Hi")])
    blocks[-1].update(CACHED)
    await content(proxy, [user("Hi"), assistant(blocks), user("More")])
    assert backend.requests[-1].raw.count(b"cache_control") == 1
    assert b"mcp_tool" not in backend.requests[-1].raw


async def test_unsigned_thinking_does_not_reach_anthropic(launch, backend):
    backend.send(*anthropic_reply(text("OK")))
    unsigned = {**THOUGHT, "signature": ""}
    await content(
        await launch(ANTHROPIC), [user("Hi"), assistant([unsigned, text("A")]), user("B")]
    )
    assert backend.messages[1] == assistant([text("A")])


async def test_anthropics_own_calls_reach_a_chat_upstream(proxy, backend):
    recorded = json.loads((wire.DATA / "recordings/sdks/anthropic-next-turn.json").read_text())
    await content(proxy, recorded["messages"])
    assert backend.messages[1] == assistant(f"A{done(1, 'my_tool(k=v)', 'res')}BC")


async def test_a_whole_message_that_fails_is_not_asked_for_again(launch, backend):
    backend.send(*anthropic_reply(text(f"A{ADD}"), ASK)[:-4], CUT)
    async with sdk(await launch(ANTHROPIC)) as client:
        with pytest.raises(anthropic.InternalServerError) as raised:
            await client.messages.create(model="m", max_tokens=9, messages=[user("Hi")])
    body = raised.value.body
    assert wire.pick(body["error"], "type", "code") == ("api_error", "upstream_cut")
    assert kinds([body["partial"]]) == [("assistant", "text", "mcp_tool_use", "mcp_tool_result")]
    assert len(backend.requests) == 1


async def test_errors_have_anthropics_shape(proxy):
    response = await post(proxy, [])
    assert (response.status_code, response.json()["type"]) == (400, "error")
    assert response.json()["error"]["type"] == "invalid_request_error"


async def test_the_sdk_lists_models(proxy):
    async with sdk(proxy) as client:
        models = [model async for model in client.models.list()]
    assert [(m.id, m.type, m.display_name, m.created_at.year) for m in models] == [
        ("m", "model", "m", 1970)
    ]


async def test_tokens_are_counted_on_the_rebuilt_history(launch, backend):
    proxy = await launch(ANTHROPIC)
    backend.send(*anthropic_reply(text(f"A{ADD}B")))
    backend.send(Head(200, "application/json"), b'{"input_tokens": 7}')
    history = [user("Hi"), assistant(await content(proxy, [user("Hi")])), user("More")]
    async with sdk(proxy) as client:
        assert (await client.messages.count_tokens(model="m", messages=history)).input_tokens == 7
    seen = backend.requests[-1]
    assert (seen.path, set(seen.body)) == ("/v1/messages/count_tokens", {"model", "messages"})
    assert kinds(backend.messages[1:3]) == [
        ("assistant", "text", "tool_use"),
        ("user", "tool_result"),
    ]


async def test_a_chat_upstream_cannot_count_tokens(proxy, backend):
    async with sdk(proxy) as client:
        with pytest.raises(anthropic.NotFoundError, match="cannot count tokens"):
            await client.messages.count_tokens(model="m", messages=[user("Hi")])
    assert backend.requests == []
