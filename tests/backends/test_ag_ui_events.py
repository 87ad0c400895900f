"""Each kind of AG-UI event, and the harmless slips that a server can make with them."""

import json

import pytest

from tests.backends.test_ag_ui import FINISHED, call, chat, event, result, text
from tests.backends.test_langgraph import asked, decoded
from tests.support import pure
from tests.support.chat import states
from tests.support.wire import pick
from toolcards.model.events import Usage

__all__ = ["chat"]


def run(*frames):
    return pure.run([*frames, FINISHED], api="ag-ui")


def chunk(delta, **more):
    return event("TOOL_CALL_CHUNK", delta=delta, **more)


def content(message_id, delta):
    return event("TEXT_MESSAGE_CONTENT", messageId=message_id, delta=delta)


def snapshot(**texts):
    messages = [{"id": key, "role": "assistant", "content": said} for key, said in texts.items()]
    return event("MESSAGES_SNAPSHOT", messages=messages)


def paused(*interrupts):
    return event("RUN_FINISHED", outcome={"type": "interrupt", "interrupts": interrupts})


def test_chunks_of_arguments_stay_whole_and_apart():
    one, two = {"subagentRunId": "1"}, {"subagentRunId": "2"}
    stream = run(
        chunk('{"city":', toolCallId="a", toolCallName="look", **one),
        event("RAW", event={}),
        chunk('{"city":', toolCallId="b", toolCallName="look", **two),
        chunk('"Oslo"}', **one),
        chunk('"Bergen"}', **two),
    )
    assert [card["input"] for card in stream.cards] == [{"city": "Oslo"}, {"city": "Bergen"}]


END = event("TEXT_MESSAGE_END", messageId="a")


@pytest.mark.parametrize(
    "frames",
    [
        [content("a", "One"), END, content("a", " two")],
        [content("a", "One two"), END, content("a", "One"), content("a", " two"), END],
        [content("a", "One"), END, content("a", "One two")],
        [content("a", "One"), snapshot(a="One two"), content("a", "One two")],
        [snapshot(a="One two"), content("a", "One"), content("a", " two"), snapshot(a="One two")],
        [content("a", "One two"), snapshot(b="One two")],
        [content("a", "One two"), snapshot(a="One two", b="One two")],
        [
            event("TEXT_MESSAGE_START", messageId="u", role="user"),
            content("u", "Hi"),
            text("a", "One two"),
        ],
        [content("a", "One two"), event("RUN_FINISHED", result="One two")],
        [event("RUN_FINISHED", result="One two")],
    ],
)
def test_text_is_said_once(frames):
    assert run(*frames).text == "One two"


def test_text_that_only_begins_like_a_repeat_is_kept():
    frames = content("a", "Go on. "), END, content("a", "Go"), content("a", " home. "), END
    assert run(*frames, content("a", "Go")).text == "Go on. Go home. Go"


def test_a_result_that_is_no_text():
    stream = run(text("a", "Counted."), event("RUN_FINISHED", result={"count": 3}))
    assert json.loads("".join(stream.text.splitlines()[-4:-1])) == {"count": 3}


async def test_sub_agents_and_activities_are_cards_and_stay_out_of_the_history(chat, backend):
    one, two = {"subagentRunId": "1"}, {"subagentRunId": "2"}
    plan = {"messageId": "p", "activityType": "PLAN"}
    backend.send(
        event("ACTIVITY_SNAPSHOT", content={"done": 0}, **plan),
        event("SUBAGENT_STARTED", name="finder", description="Find it", **one),
        call("a", "look", **one),
        result("a", "Seen"),
        event("SUBAGENT_FINISHED", result="Found", **one),
        call("b", "delegate"),
        event("SUBAGENT_STARTED", name="writer", parentToolCallId="b", **two),
        event("SUBAGENT_ERROR", message="Out of ink", **two),
        event("ACTIVITY_DELTA", patch=[{"op": "replace", "path": "/done", "value": 1}], **plan),
        text("m", "Done."),
        FINISHED,
    )
    cards = (await chat.say("Hi")).cards
    assert [pick(card, "name", "state", "result", "parent") for card in cards] == [
        ("PLAN", "success", '{"done":1}', None),
        ("finder", "success", "Found", None),
        ("look", "success", "Seen", cards[1]["id"]),
        ("delegate", "error", "Out of ink", None),
    ]
    await chat.say("Next")
    assert [one["id"] for m in backend.messages for one in m.get("toolCalls", ())] == ["b"]


async def test_a_resume_gets_back_what_the_run_left(chat, backend):
    def sealed(entity_id):
        return event(
            "REASONING_ENCRYPTED_VALUE", entityId=entity_id, encryptedValue=f"x{entity_id}"
        )

    backend.send(
        event("STATE_SNAPSHOT", snapshot={"cart": []}),
        event("STATE_DELTA", delta=[{"op": "add", "path": "/cart/-", "value": "tea"}]),
        event("STATE_DELTA", delta=[{"op": "remove", "path": "/absent"}, {"op": 1}]),
        event("REASONING_MESSAGE_CONTENT", messageId="t", delta="Hm"),
        call("a", "send", parentMessageId="m"),
        *map(sealed, "tam"),
        paused({"id": "i", "reason": "tool_call", "toolCallId": "a"}),
    )
    await chat.say("Hi", tools=[{"type": "function", "function": {"name": "pick"}}])
    await chat.say("yes")
    first, second = (seen.body for seen in backend.requests)
    assert (second["state"], second["tools"]) == ({"cart": ["tea"]}, first["tools"])
    _, thought, said = second["messages"]
    assert thought == {"id": "t", "role": "reasoning", "content": "Hm", "encryptedValue": "xt"}
    assert (said["encryptedValue"], said["toolCalls"][0]["encryptedValue"]) == ("xm", "xa")


@pytest.mark.parametrize(
    ("schema", "payload"),
    [
        ({"type": "boolean"}, False),
        ({"properties": {"confirmed": {"type": "boolean"}, "why": {}}}, {"confirmed": False}),
    ],
)
async def test_a_refusal_has_the_shape_that_was_asked_for(chat, backend, schema, payload):
    backend.send(
        call("a", "send"), paused({"id": "i", "toolCallId": "a", "responseSchema": schema})
    )
    assert (await chat.say("Hi")).cards[0]["approval"] == "asked"
    await chat.say("no")
    assert backend.requests[1].body["resume"][0]["payload"] == payload


async def test_a_graph_is_never_told_that_a_question_was_cancelled(chat, backend):
    graph = {"metadata": {"langgraph": {"raw": ""}}}
    backend.send(paused({"id": "i", **graph}, {"id": "j", **graph}))
    await chat.say("Hi")
    await chat.say("no")
    body = backend.requests[1].body
    assert (body["forwardedProps"], "resume" in body) == (
        {"command": {"resume": {"i": False}}},
        False,
    )


def test_an_interrupts_message_goes_with_the_question():
    one = {"id": "i", "toolCallId": "a", "message": "It costs 90 euros."}
    (update,) = asked(decoded("ag-ui", call("a", "send"), paused(one, {**one, "id": "j"})))
    assert update.ask.note == "It costs 90 euros."


def test_a_failed_runs_counts_are_a_part():
    failed = event("RUN_ERROR", message="Broke", usage=[{"inputTokens": 7, "outputTokens": 1}])
    usage = [one for one in decoded("ag-ui", failed) if isinstance(one, Usage)][-1]
    assert (usage.input_tokens, usage.complete) == (7, False)


def test_a_result_in_quotes_is_read_as_its_text():
    assert states(run(call("a", "look"), result("a", '"Error: no such city"'))) == ["error"]
