"""The same conversations through every client library, over both kinds of upstream."""

import json

import pytest

from tests.support import wire
from tests.support.backend import CUT, HANG, Head
from tests.support.wire import anthropic_reply, assistant, done, start, user
from toolcards.model.cards import INTERRUPTED, NO_RESULT, NOT_RUN

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
ASK = {"name": "ask", "schema": SCHEMA, "output": "yes"}
LOCATE = {"name": "locate", "schema": SCHEMA, "error": "No permission."}
# The client has a tool of this name too, and must not take a card for a call to it.
ADD = {"name": "add", "schema": SCHEMA, "output": "ran twice"}
THOUGHT = {"type": "thinking", "thinking": "Hmm, so.", "signature": "sig"}
ANTHROPIC = {"api": "anthropic"}

OVERLAPPING = [
    "A ",
    start(1, "add(a=1)"),
    start(2, "read(path=x)"),
    "B ",
    done(2, "read(path=x)", "Error: no such file"),
    "C 😀",
    done(1, "add(a=1)", "42"),
    " D",
]
OVERLAPPING_SHOWN = [
    ("reasoning", "Hmm, so."),
    ("text", "A "),
    ("tool", "add", {"a": 1}, "ok", "42"),
    ("tool", "read", {"path": "x"}, "failed", "Error: no such file"),
    ("text", "B C 😀 D"),
]


def text(words):
    return {"type": "text", "text": words}


def thinking(words):
    return wire.chunk({"reasoning_content": words})


def reply(*parts, ran=(), error=None):
    return {"parts": list(parts), "ran": list(ran), "error": error}


def tool_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


async def test_overlapping_and_failing_calls_return_inline(client, proxy, backend):
    backend.say(thinking("Hmm, "), thinking("so."), *OVERLAPPING)
    replies = await client.talk(proxy, "One", "Two", tools=[ADD])
    assert replies == [reply(*OVERLAPPING_SHOWN), reply(("text", "OK"))]
    calls = done(1, "add(a=1)", "42") + done(2, "read(path=x)", "Error: no such file")
    assert backend.messages == [user("One"), assistant(f"A {calls}B C 😀 D"), user("Two")]
    assert len(backend.requests) == 2
    assert {seen.headers["x-session-id"] for seen in backend.requests} == {"chat-1"}
    assert backend.requests[0].headers["authorization"] == "Bearer key"


async def test_overlapping_and_failing_calls_return_as_blocks(client, launch, backend):
    backend.send(*anthropic_reply(THOUGHT, text("".join(OVERLAPPING))))
    backend.send(*anthropic_reply(text("OK")))
    replies = await client.talk(await launch(ANTHROPIC), "One", "Two", tools=[ADD])
    assert replies == [reply(*OVERLAPPING_SHOWN), reply(("text", "OK"))]
    add, read = (block["id"] for block in backend.messages[1]["content"][2:])
    failed = {"content": "Error: no such file", "is_error": True}
    assert backend.messages == [
        user([text("One")]),
        assistant(
            [
                THOUGHT,
                text("A "),
                {"type": "tool_use", "id": add, "name": "add", "input": {"a": 1}},
                {"type": "tool_use", "id": read, "name": "read", "input": {"path": "x"}},
            ]
        ),
        user(
            [
                {"type": "tool_result", "tool_use_id": add, "content": "42"},
                {"type": "tool_result", "tool_use_id": read, **failed},
            ]
        ),
        assistant([text("B C 😀 D")]),
        user([text("Two")]),
    ]


async def test_native_history_for_a_chat_upstream(client, launch, backend):
    backend.say(*OVERLAPPING)
    await client.talk(await launch({"history": "native"}), "One", "Two")
    add, read = (call["id"] for call in backend.messages[1]["tool_calls"])
    calls = [tool_call(add, "add", '{"a":1}'), tool_call(read, "read", '{"path":"x"}')]
    assert backend.messages == [
        user("One"),
        assistant("A ", tool_calls=calls),
        {"role": "tool", "tool_call_id": add, "content": "42"},
        {"role": "tool", "tool_call_id": read, "content": "Error: no such file"},
        assistant("B C 😀 D"),
        user("Two"),
    ]


async def test_finished_pending_and_unfinished_cards_of_every_dialect(client, proxy, backend):
    finished = {"name": "add", "args": {"a": 1}, "status": "success", "result": ""}
    progress = {"tool": "terminal", "label": "ls", "toolCallId": "h1"}
    backend.say(
        f"<tool>{json.dumps(finished)}</tool>",
        '<tool>{"name": "add", "args": {"a": 2}}</tool>\n',
        '```json\n{"tool_call": {"name": "add", "args": {"a": 3}}}\n```\n',
        '<details type="tool_calls" done="true" id="d" name="add" arguments="{}" result="4">'
        "<summary>Done</summary></details>",
        wire.frame({**progress, "status": "running"}, "hermes.tool.progress"),
        wire.frame({**progress, "status": "completed"}, "hermes.tool.progress"),
        start(1, "add(a=5)"),
    )
    first, _ = await client.talk(proxy, "One", "Two", tools=[ADD])
    assert (first["ran"], first["error"], len(backend.requests)) == ([], None, 2)
    assert [part[1:2] + part[3:] for part in first["parts"] if part[0] == "tool"] == [
        ("add", "ok", ""),
        ("add", "failed", NOT_RUN),
        ("add", "failed", NOT_RUN),
        ("add", "ok", "4"),
        ("terminal", "ok", NO_RESULT),
        ("add", "failed", INTERRUPTED),
    ]
    assert [message["role"] for message in backend.messages] == ["user", "assistant", "user"]


async def test_a_call_whose_input_comes_late(client, proxy, backend):
    backend.say(
        '<tool>{"id": "x", "name": "add", "status": "running"}</tool>',
        "Wait",
        '<tool>{"id": "x", "name": "add", "args": {"a": 1}, "status": "success", '
        '"result": "2"}</tool>',
        "ing.",
    )
    first, _ = await client.talk(proxy, "One", "Two")
    shown = {"a": 1} if client.updates_calls else {}
    assert first == reply(("tool", "add", shown, "ok", "2"), ("text", "Waiting."))
    assert '"a":1' in backend.messages[1]["content"].replace(" ", "")


async def test_the_client_runs_its_own_tools_once(client, proxy, backend):
    signed = {"extra_content": {"google": {"thought_signature": "sig"}}}
    backend.say(
        thinking("Hmm."),
        "A",
        done(1, "add(a=1)", "42"),
        "B",
        wire.native_call("c1", "ask", '{"q":', **signed),
        wire.native_call("", "", '"x"}'),
        wire.native_call("c2", "locate", "", index=1),
        finish="tool_calls",
    )
    backend.say("C")
    first, _ = await client.talk(proxy, "One", "Two", tools=[ASK, LOCATE])
    assert first == reply(
        ("reasoning", "Hmm."),
        ("text", "A"),
        ("tool", "add", {"a": 1}, "ok", "42"),
        ("text", "B"),
        ("tool", "ask", {"q": "x"}, "ok", "yes"),
        ("tool", "locate", {}, "failed", "No permission."),
        ("text", "C"),
        ran=[["ask", {"q": "x"}], ["locate", {}]],
    )
    _, second, third = (seen.body for seen in backend.requests)
    assert second["tools"][0] == {
        "type": "function",
        "function": {"name": "ask", "parameters": SCHEMA},
    }
    calls = [{**tool_call("c1", "ask", '{"q":"x"}'), **signed}, tool_call("c2", "locate", "{}")]
    assert second["messages"] == [
        user("One"),
        assistant(f"A{done(1, 'add(a=1)', '42')}B", tool_calls=calls, reasoning_content="Hmm."),
        {"role": "tool", "tool_call_id": "c1", "content": "yes"},
        {"role": "tool", "tool_call_id": "c2", "content": "Error: No permission."},
    ]
    assert third["messages"] == [*second["messages"], assistant("C"), user("Two")]


async def test_a_failed_client_tool_is_plain_chat(client, proxy, backend):
    backend.say(wire.native_call("c1", "locate", "{}"), finish="tool_calls")
    await client.talk(proxy, "One", tools=[LOCATE])
    assert backend.messages[1:] == [
        assistant(None, tool_calls=[tool_call("c1", "locate", "{}")]),
        {"role": "tool", "tool_call_id": "c1", "content": "Error: No permission."},
    ]


async def test_a_tool_loop_keeps_its_signed_thinking(client, launch, backend):
    call = {"type": "tool_use", "id": "toolu_1", "name": "ask", "input": {"q": "x"}}
    backend.send(*anthropic_reply(THOUGHT, text("A"), call, stop="tool_use"))
    backend.send(*anthropic_reply(text("B")))
    (first,) = await client.talk(await launch(ANTHROPIC), "One", tools=[ASK])
    assert first["ran"] == [["ask", {"q": "x"}]]
    assert first["parts"][-1] == ("text", "B")
    assert backend.messages[1] == assistant([THOUGHT, text("A"), call])
    assert wire.pick(backend.messages[2]["content"][0], "tool_use_id", "content") == (
        "toolu_1",
        "yes",
    )


async def test_a_backend_that_repeats_or_omits_call_ids(client, proxy, backend):
    for call_id, question in [("c0", "a"), ("c0", "b"), ("", "c")]:
        call = wire.native_call(call_id, "ask", json.dumps({"q": question}))
        backend.say(call, finish="tool_calls")
    (first,) = await client.talk(proxy, "One", tools=[ASK])
    assert first["ran"] == [["ask", {"q": question}] for question in "abc"]
    assert [m["role"] for m in backend.messages] == ["user", *["assistant", "tool"] * 3]


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ([CUT], "closed the connection"),
        ([wire.frame({"error": {"message": "Out of credit."}})], "Out of credit."),
        ([b"data: {not json\n\n"], "not a JSON object"),
    ],
    ids=["cut", "error", "invalid"],
)
async def test_a_failure_keeps_the_reply_and_runs_nothing(client, proxy, backend, ending, said):
    half_a_call = wire.native_call("c1", "ask", '{"q": "rm -r /tm')
    backend.send(wire.ROLE, "A", start(1, "add(a=1)"), "B <to", half_a_call, *ending)
    first, second = await client.talk(proxy, "One", "Two", tools=[ASK, ADD])
    assert said in first["error"]
    interrupted = ("tool", "add", {"a": 1}, "failed", INTERRUPTED)
    assert (first["parts"], first["ran"]) == ([("text", "A"), interrupted, ("text", "B <to")], [])
    assert second == reply(("text", "OK"))
    assert backend.messages[1] == assistant(f"A{done(1, 'add(a=1)', '(interrupted)')}B <to")
    assert len(backend.requests) == 2


async def test_an_anthropic_upstream_fails_inside_a_call(client, launch, backend):
    call = {"type": "tool_use", "id": "toolu_1", "name": "ask", "input": {"q": "something"}}
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    frames = anthropic_reply(text("A" + start(1, "add(a=1)")), call)
    backend.send(*frames[:-4], wire.frame(error, "error"))
    (first,) = await client.talk(await launch(ANTHROPIC), "One", tools=[ASK])
    assert "Overloaded" in first["error"]
    interrupted = ("tool", "add", {"a": 1}, "failed", INTERRUPTED)
    assert (first["parts"], first["ran"]) == ([("text", "A"), interrupted], [])


async def test_a_call_cut_by_the_token_limit_is_not_run(client, proxy, backend):
    backend.say("A", wire.native_call("c1", "ask", '{"q": "rm'), finish="length")
    assert await client.talk(proxy, "One", tools=[ASK]) == [reply(("text", "A"))]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ([Head(400, "application/json"), b'{"error": {"message": "Too long."}}'], "Too long."),
        ([Head(200, "text/html"), b"<html>Sign in</html>"], "not a chat reply"),
        ([Head(), CUT], "closed the connection"),
    ],
    ids=["refusal", "html", "nothing"],
)
async def test_a_failure_before_any_text(client, proxy, backend, script, said):
    backend.send(*script)
    (first,) = await client.talk(proxy, "One")
    assert said in first["error"]
    assert (first["parts"], len(backend.requests)) == ([], 1)


@pytest.mark.slow
async def test_heartbeats_until_a_silent_upstream_is_given_up(client, launch, backend):
    proxy = await launch(limits={"heartbeat_seconds": 0.05, "upstream_silence_seconds": 1.5})
    backend.send(Head(), 0.3, wire.ROLE, "A", start(1, "add(a=1)"), HANG)
    (first,) = await client.talk(proxy, "One")
    assert "silent" in first["error"]
    assert first["parts"] == [("text", "A"), ("tool", "add", {"a": 1}, "failed", INTERRUPTED)]


async def test_stop_reaches_the_backend_and_the_chat_goes_on(client, proxy, backend):
    backend.send(wire.ROLE, "A", start(1, "add(a=1)"), HANG)
    first, second = await client.talk(proxy, {"text": "One", "stop": True}, "Two")
    assert first == reply(("text", "A"), ("tool", "add", {"a": 1}, "open", None))
    assert second == reply(("text", "OK"))
    await backend.requests[0].ended.wait()
    assert backend.messages[1] == assistant(f"A{done(1, 'add(a=1)', '(interrupted)')}")


async def test_an_image_reaches_the_backend(client, proxy, backend):
    await client.talk(proxy, {"text": "See", "image": "AAAA"})
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert backend.messages == [user([image, text("See")])]


async def test_a_wrong_key_is_explained(client, launch, backend):
    proxy = await launch(environ={"TOOLCARDS_CLIENT_KEYS": "right"})
    (refused,) = await client.talk(proxy, "One", key="wrong")
    assert "client keys" in refused["error"]
    assert await client.talk(proxy, "One", key="right") == [reply(("text", "OK"))]
    assert len(backend.requests) == 1
