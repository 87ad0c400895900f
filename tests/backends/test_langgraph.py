"""A LangGraph server's endings, interrupts and messages."""

import json

import pytest

from tests.support import pure, wire
from tests.support.backend import CUT, Head
from tests.support.chat import Chat, states
from toolcards import markup
from toolcards.model.events import CallUpdate, Citation, Usage
from toolcards.protocols.decoder import DecoderOptions
from toolcards.protocols.registry import APIS

BEGUN = wire.frame({"run_id": "r"}, "metadata")


def decoded(api, *frames):
    options = DecoderOptions(markup.grammar(()), 10**7)
    return APIS[api].read_saved(b"".join(frames), options)


def token(message_id, text, node="model", kind="AIMessageChunk", **more):
    origin = {"langgraph_node": node, "langgraph_checkpoint_ns": f"{node}:1"}
    return wire.frame(
        [{"type": kind, "id": message_id, "content": text, **more}, origin], "messages"
    )


def update(message_id, content, *calls, **more):
    made = [{"id": call_id, "name": "send", "args": {"to": "sam"}} for call_id in calls]
    message = {"type": "ai", "id": message_id, "content": content, "tool_calls": made, **more}
    return wire.frame({"model": {"messages": [message]}}, "updates")


def interrupt(*interrupts):
    return wire.frame({"__interrupt__": interrupts}, "updates")


def status(word):
    return [Head(200, "application/json"), json.dumps({"status": word}).encode()]


def text_of(*frames):
    line = pure.pipeline(api="langgraph")
    line.feed(b"".join([BEGUN, *frames]))
    return line.choices[0].ledger.text


@pytest.fixture
async def chat(launch, backend):
    backend.responder = lambda seen: (
        status("success") if seen.method == "GET" else [BEGUN, update("ok", "OK")]
    )
    return Chat(await launch({"api": "langgraph", "models": ["m"]}))


def last_run(backend):
    return next(seen.body for seen in reversed(backend.requests) if seen.method == "POST")


@pytest.mark.parametrize(
    ("answers", "says"),
    [
        ([status("interrupted")], "was cancelled"),
        ([status("timeout")], "timed out"),
        ([status("pending"), status(""), status("pending")], "status is `pending`"),
        ([[Head(404)]], "answered 404"),
        ([[CUT], [CUT]], "no longer answers"),
    ],
)
async def test_a_stream_that_just_ends_is_no_success(chat, backend, answers, says):
    backend.send(BEGUN, update("1", "Sending.", "a"))
    for answer in answers:
        backend.send(*answer)
    reply = await chat.say("Hi")
    assert (states(reply), says in reply.error["message"]) == (["interrupted"], True)


async def test_a_status_that_lags_is_waited_for(chat, backend):
    backend.send(BEGUN, update("1", "Done."))
    backend.send(*status("running"))
    reply = await chat.say("Hi")
    assert (reply.text, reply.error) == ("Done.", None)
    assert [seen.path.partition("/runs/")[2] for seen in backend.requests[1:]] == [
        "r",
        "r/join",
        "r",
    ]


@pytest.mark.parametrize("schema", [None, {"type": "boolean"}])
async def test_a_no_is_false(chat, backend, schema):
    backend.send(BEGUN, interrupt({"id": "i", "value": "Send it?", "response_schema": schema}))
    await chat.say("Hi")
    await chat.say("No.")
    assert last_run(backend)["command"]["resume"]["i"] is False


@pytest.mark.parametrize("answer", ["yes", "no", "What is it about?"])
async def test_only_a_yes_passes_a_breakpoint(chat, backend, answer):
    backend.send(BEGUN, update("1", "Sending.", "a"), interrupt())
    await chat.say("Hi")
    await chat.say(answer)
    new_input = {"messages": [{"role": "user", "content": answer}]}
    assert last_run(backend)["input"] == (None if answer == "yes" else new_input)


async def test_a_tool_that_asks_keeps_its_name(chat, backend):
    backend.send(BEGUN, update("1", "Sending.", "a"), interrupt({"id": "i", "value": "To whom?"}))
    await chat.say("Hi")
    result = {"type": "tool", "tool_call_id": "a", "content": "Sent"}
    backend.send(BEGUN, wire.frame({"tools": {"messages": [result]}}, "updates"))
    (card,) = (await chat.say("Sam")).cards
    assert wire.pick(card, "name", "input", "result") == ("send", {"to": "sam"}, "Sent")


def per_call(call_id, **more):
    value = {
        "type": "tool_approval",
        "tool_call_id": call_id,
        "name": "send",
        "args": {"to": "sam"},
    }
    return interrupt({"id": f"i{call_id}", "value": {**value, **more}})


async def test_approvals_per_call(chat, backend):
    backend.send(BEGUN, update("1", "Sending.", "a", "b"), per_call("a"), per_call("b"))
    for message in ("Hi", "yes", "no"):
        await chat.say(message)
    assert last_run(backend)["command"] == {
        "resume": {"ia": {"type": "approve"}, "ib": {"type": "reject"}}
    }


def asked(events):
    return [one for one in events if isinstance(one, CallUpdate) and one.approval == "asked"]


def test_the_question_shows_what_will_run_with_the_agents_words():
    own = per_call("a", args={"to": "all"}, description="Careful\n\nTool: send\nArgs: {}")
    (call,) = asked(decoded("langgraph", BEGUN, update("1", "", "a"), own))
    assert (call.tool_use_id, call.input, call.ask.note) == ("a", {"to": "all"}, "Careful")


@pytest.mark.parametrize("key", ["action_requests", "actionRequests"])
def test_equal_calls_are_matched_in_order(key):
    calls = [f"c{number}" for number in range(1000)]
    value = {key: [{"name": "send", "args": {"to": "sam"}}] * 1000}
    events = decoded("langgraph", BEGUN, update("1", "", *calls), interrupt({"value": value}))
    assert [call.tool_use_id for call in asked(events)] == calls


def test_a_middlewares_tokens_are_no_reply():
    inner = token("s", "Summary", "SummarizationMiddleware.before_model")
    assert text_of(inner, token("1", "Hi"), update("1", "Hi")) == "Hi"


def test_the_javascript_servers_tokens_are_streamed():
    assert text_of(token("1", "Hi", kind="ai", tool_call_chunks=[])) == "Hi"
    assert text_of(token("1", "Hi", kind="ai"), update("1", "Hi")) == "Hi"


def test_late_and_repeated_text_is_said_once():
    whole = update("1", "One two")
    assert text_of(token("1", "One"), whole, token("1", " two"), whole) == "One two"


def test_a_providers_calls_sources_and_unreadable_calls():
    blocks = [
        {"type": "server_tool_call", "id": "s", "name": "search", "args": {"q": "rain"}},
        {"type": "server_tool_result", "tool_call_id": "s", "status": "success", "output": "Wet"},
        {"type": "text", "text": "Rain.", "annotations": [{"url": "https://example.com"}]},
    ]
    bad = [{"id": "b", "name": "send", "args": "{", "error": "Not JSON"}]
    events = decoded("langgraph", BEGUN, update("1", blocks, invalid_tool_calls=bad))
    ends = [(e.name, e.state, e.result) for e in events if isinstance(e, CallUpdate) and e.result]
    assert sorted(ends) == [("search", "done", "Wet"), ("send", "error", "Not JSON")]
    assert Citation("https://example.com") in events


@pytest.mark.parametrize("complete", [True, False])
def test_counts_that_miss_a_model_call_say_so(complete):
    counts = {"usage_metadata": {"input_tokens": 10, "output_tokens": 5}}
    second = token("2", "B"), update("2", "B", **(counts if complete else {}))
    events = decoded(
        "langgraph", BEGUN, token("1", "A", **counts), update("1", "A", **counts), *second
    )
    usage = [one for one in events if isinstance(one, Usage)][-1]
    assert (usage.input_tokens, usage.complete) == (20 if complete else 10, complete)
