"""The parts of AG-UI that none of the real servers in tests/agents sends."""

import asyncio

import pytest

from tests.support import pure, wire
from tests.support.backend import HANG
from tests.support.chat import Chat, states
from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import pick
from toolcards.store import schema


def event(kind, **fields):
    return wire.frame({"type": kind, **fields})


def call(call_id, name, **more):
    return event(
        "TOOL_CALL_CHUNK", toolCallId=call_id, toolCallName=name, delta='{"a":', **more
    ) + event("TOOL_CALL_CHUNK", delta="1}")


def result(call_id, content):
    return event("TOOL_CALL_RESULT", messageId=f"r-{call_id}", toolCallId=call_id, content=content)


def text(message_id, delta, **more):
    return event("TEXT_MESSAGE_CHUNK", messageId=message_id, delta=delta, **more)


FINISHED = event("RUN_FINISHED")


@pytest.fixture
async def chat(launch, backend):
    backend.responder = lambda seen: [text("m", "OK"), FINISHED]
    return Chat(await launch({"api": "ag-ui", "url": f"{backend.url}/agent/"}))


def test_chunks_reasoning_sub_agents_and_files():
    inner = {"subagentRunId": "s"}
    image = {"type": "image", "source": {"type": "data", "mimeType": "image/png", "value": "AAAA"}}
    stream = pure.run(
        [
            event("REASONING_MESSAGE_CONTENT", messageId="t", delta="Hm"),
            text("1", "One."),
            text("2", "Two."),
            call("a", "delegate"),
            event("SUBAGENT_STARTED", name="helper", parentToolCallId="a", **inner),
            text("3", "Inner", **inner),
            call("b", "look", **inner),
            result("b", [{"type": "text", "text": "Seen"}, image]),
            result("a", "Done"),
            FINISHED,
        ],
        api="ag-ui",
    )
    assert (stream.text, stream.choices[1]["delta"]) == (
        "One.\n\nTwo.",
        {"reasoning_content": "Hm"},
    )
    outer, child = stream.cards
    assert pick(child, "input", "result", "parent") == ({"a": 1}, "Seen", outer["id"])
    assert child["attachments"][0]["url"] == "data:image/png;base64,AAAA"
    assert "Inner" in [update["progress"] for update in stream.updates]


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        (event("RUN_ERROR", message="Broke"), "Broke"),
        (event("RUN_FINISHED", outcome={"type": "cancelled"}), "cancelled the run"),
        (b"data: Oops\n\n", "not a JSON object"),
    ],
)
def test_a_run_that_fails(ending, says):
    stream = pure.run([call("a", "look"), text("1", "A"), ending], api="ag-ui")
    assert (states(stream), says in stream.error["message"]) == (["interrupted"], True)


async def test_a_result_is_not_held_while_the_agent_is_silent(chat, backend):
    backend.send(call("a", "look"), result("a", "Seen"), HANG)
    async with chat.open("Hi") as live:
        await live.until(lambda stream: states(stream) == ["success"])
    assert backend.requests[0].path == "/v1/agent/"


@pytest.mark.parametrize(
    ("schema", "answer", "payload"),
    [
        ({}, "Oslo", "Oslo"),
        ({"type": "boolean"}, "Yes.", True),
        ({"properties": {"days": {"type": "integer"}}}, "3", {"days": 3}),
        ({"properties": {"a": {}, "b": {}}}, '{"a": 1, "b": 2}', {"a": 1, "b": 2}),
    ],
)
async def test_any_other_interrupt_is_a_question(chat, backend, schema, answer, payload):
    asked = {"id": "i", "reason": "input_required", "message": "Which?", "responseSchema": schema}
    backend.send(event("RUN_FINISHED", outcome={"type": "interrupt", "interrupts": [asked]}))
    assert "Which?" in (await chat.say("Plan a trip")).text
    await chat.say(answer)
    first, second = (seen.body for seen in backend.requests)
    assert second["resume"] == [{"interruptId": "i", "status": "resolved", "payload": payload}]
    assert pick(second, "threadId", "messages") == pick(first, "threadId", "messages")
    assert second["runId"] != first["runId"]


async def test_a_result_for_a_tool_that_the_client_also_has_makes_a_card(chat, backend):
    backend.send(call("a", "look"), result("a", "Seen"), FINISHED)
    reply = await chat.say("Hi", tools=[{"type": "function", "function": {"name": "look"}}])
    assert (states(reply), reply.finishes) == (["success"], ["stop"])


AGNO = event("RAW", source="agno", event={"event": "RunStarted"})


def asking(call_id, **more):
    interrupt = {"id": "i", "reason": "tool_call", "toolCallId": call_id}
    outcome = {"type": "interrupt", "interrupts": [interrupt]}
    return call(call_id, "send"), event("RUN_FINISHED", outcome=outcome, **more)


async def test_a_regenerated_question_is_not_refused_with_the_old_one(chat, backend, monkeypatch):
    monkeypatch.setattr("toolcards.store.queue._GATHER_SECONDS", 5)
    await chat.say("Hi")
    for call_id in "ab":
        backend.send(*asking(call_id))
    await chat.say("Send it")
    await chat.edit("Send it")
    assert (await chat.say("yes")).text == "OK"


async def test_a_reply_that_the_config_resumes_counts_all_its_tokens(launch, backend):
    chat = Chat(await launch({"api": "ag-ui", "permissions": "allow"}))
    usage = [{"inputTokens": 10, "outputTokens": 5}]
    for call_id in "ab":
        backend.send(*asking(call_id, usage=usage))
    backend.send(event("RUN_FINISHED", usage=usage))
    assert (await chat.post("Hi", stream=False)).json()["usage"]["total_tokens"] == 45


async def test_a_question_that_came_after_the_client_left_cannot_be_answered(launch, backend):
    chat = Chat(await launch({"api": "ag-ui", "on_disconnect": "finish"}))
    left = asyncio.Event()
    backend.send(text("1", "A"), left, *asking("a"))
    backend.send(text("2", "OK"), FINISHED)
    async with chat.open("Hi") as live:
        await live.until(lambda stream: stream.text)
    left.set()
    await until(lambda: rows(chat.proxy.store, schema.replies)[0]["asked"])
    chat.messages.append(wire.assistant("A"))
    await chat.say("yes")
    assert "resume" not in backend.requests[1].body
    assert rows(chat.proxy.store, schema.cards)[0]["approval"] == "denied"


def test_agno_repeats_its_text_when_it_asks():
    said = "I will check the user input."
    stream = pure.run(
        [AGNO, text("1", said[:4]), text("1", said[4:]), text("2", said), call("a", "x"), FINISHED],
        api="ag-ui",
    )
    assert (stream.text.count(said), stream.cards[0]["approval"]) == (1, "asked")


def test_agno_asks_for_input_which_is_no_approval():
    said = text("1", "I have tools to execute, but I need user input.")
    assert states(pure.run([AGNO, said, call("a", "x"), FINISHED], api="ag-ui")) == ["interrupted"]


async def test_agno_is_still_known_if_the_reply_after_an_answer_is_not(chat, backend):
    backend.send(AGNO, text("1", "Sending."), call("a", "send"), FINISHED)
    await chat.say("Send it")
    await chat.say("yes")
    chat.messages[-1]["content"] = "Edited"
    await chat.say("Next")
    assert "Send it" in backend.messages[-1]["content"]


async def test_no_two_messages_share_an_id_after_an_edited_reply(chat, backend):
    backend.send(text("1", "Sending."), call("a", "send", parentMessageId="1"), asking("a")[1])
    await chat.say("Send it")
    await chat.say("yes")
    chat.messages[-1]["content"] = "Edited"
    await chat.say("Next")
    ids = [message["id"] for message in backend.messages]
    assert len(set(ids)) == len(ids) == 5
