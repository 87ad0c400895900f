"""The items and events of a Responses backend, and the slips that servers make in sending them."""

import json
from typing import get_args

import pytest
from openai.types.responses.tool import Tool

from tests.backends.test_responses import CALL, MCP, message, response, shell
from tests.fidelity.views import Way
from tests.support import pure, wire
from tests.support.backend import Head
from tests.support.chat import Chat
from tests.support.wire import assistant, pick, user
from toolcards.model.events import Usage
from toolcards.model.request import RequestError
from toolcards.protocols.decoder import Expected

CHAT = Way("cards", True)
OFFERS_ADD = Expected(client_tools=frozenset({"add"}))
EXIT = {"type": "exit", "exit_code": 0}
PROGRAM = {"type": "program", "id": "p", "call_id": "p1", "code": "add(1)", "fingerprint": "f"}
RAN = {"type": "program_output", "id": "o", "call_id": "p1", "result": "2", "status": "completed"}


def event(kind, **fields):
    return wire.frame({"type": f"response.{kind}", **fields})


def delta(text, index=0, **fields):
    return event("output_text.delta", output_index=index, delta=text, **fields)


def done(text, index=0, **fields):
    return event("output_item.done", output_index=index, item={**message(text), **fields})


def completed(*output):
    return event("completed", response={"id": "r", "output": output})


def sent(body, view="cards"):
    return json.loads(pure.outgoing({"model": "m", **body}, view, api="responses").body)


def ran_add(prompt="Hi"):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "2"}
    return [user(prompt), assistant("", tool_calls=[call]), result]


THOUGHT = {"type": "reasoning", "id": "r", "summary": []}
HA = [delta("ha", sequence_number=1), delta("ho", sequence_number=2)]


@pytest.mark.parametrize(
    ("frames", "text"),
    [
        pytest.param([delta("ha"), done("haho")], "haho", id="the last delta is missing"),
        pytest.param([delta("ha"), done("haho"), delta("ho")], "haho", id="it is late"),
        pytest.param([*HA, *HA, done("haho")], "haho", id="frames are repeated"),
        pytest.param([delta("ha"), delta("ha"), done("haha")], "haha", id="words are repeated"),
        pytest.param([delta(t, sequence_number=0) for t in "abb"], "abb", id="one number for all"),
        pytest.param([done("ha"), done("ha")], "ha", id="an item ends twice"),
        pytest.param([delta("ha"), done("ha", 1)], "ha", id="the deltas have another index"),
        pytest.param([delta("ha"), completed(THOUGHT, message("haho"))], "haho", id="no item ends"),
        pytest.param([done("ha"), completed({**message("ha"), "id": "x"})], "ha", id="a new id"),
        pytest.param(
            [done("ha"), completed(message("ha"), {**message("ho"), "id": "x"})],
            "ha\n\nho",
            id="only the final response has a message",
        ),
        pytest.param([delta("ha"), done("HA")], "ha", id="the item says otherwise"),
    ],
)
def test_text_is_neither_lost_nor_doubled(frames, text):
    frames = [*frames, completed()]
    assert pure.run(frames, api="responses").text == text
    output = pure.document(frames, api="responses", view="responses")["output"]
    said = "".join(one["content"][0]["text"] for one in output if "content" in one)
    assert said == text.replace("\n\n", "")


async def test_a_server_that_stores_nothing_is_given_the_history(launch, backend):
    def vllm(seen):
        if lost := seen.body.get("previous_response_id"):
            error = {"message": f"Response with id '{lost}' not found.", "code": 404}
            return [Head(404, "application/json"), json.dumps({"error": error}).encode()]
        return response(message("OK"))

    backend.responder = vllm
    chat = Chat(await launch({"api": "responses"}))
    assert [(await chat.say(prompt)).text for prompt in "ABC"] == ["OK"] * 3
    assert backend.requests[-1].body["input"] == chat.messages[:-1]


@pytest.mark.parametrize("way", [CHAT, Way("anthropic", True)], ids=repr)
async def test_each_message_goes_back_with_its_phase(rig, way):
    said = [("Looking.", "commentary"), ("Found.", "final_answer")]
    client = await rig("responses", sessions=False)
    thought = {**THOUGHT, "summary": [{"type": "summary_text", "text": "Hm"}]}
    client.plays(*response(thought, *({**message(t), "id": p, "phase": p} for t, p in said)))
    reply = await client.ask(way)
    content = reply.document["content"] if reply.document else reply.text
    body = await client.sent(way, [user("Hi"), assistant(content), user("More")])
    assert body["input"][1:-1] == [assistant(text, phase=phase) for text, phase in said]


@pytest.mark.parametrize(
    ("arguments", "calls", "finish"),
    [("{a: 1}", ["{a: 1}"], "tool_calls"), ('{"a": "on', [], "length")],
)
def test_arguments_that_are_not_json(arguments, calls, finish):
    stream = pure.run(
        response({**CALL, "arguments": arguments}), api="responses", expected=OFFERS_ADD
    )
    made = [call for choice in stream.choices for call in choice["delta"].get("tool_calls", ())]
    assert ([call["function"]["arguments"] for call in made], stream.finishes) == (calls, [finish])


def test_every_tool_that_the_sdk_lists_is_passed_on_or_needs_a_responses_client():
    refused = set()
    for kind in get_args(get_args(Tool)[0]):
        for name in get_args(kind.model_fields["type"].annotation):
            tools = [{"type": name}]
            try:
                assert sent({"messages": [user("Hi")], "tools": tools})["tools"] == tools
            except RequestError:
                refused.add(name)
    by_client = "computer computer_use_preview local_shell custom namespace apply_patch function"
    assert refused == set(by_client.split())


def test_the_users_location_goes_with_a_search():
    place = {"type": "approximate", "approximate": {"city": "Oslo"}}
    body = sent({"messages": [user("Hi")], "web_search_options": {"user_location": place}})
    assert body["tools"][0]["user_location"] == {"type": "approximate", "city": "Oslo"}


@pytest.mark.parametrize(
    ("thinking", "reasoning"),
    [
        ({"type": "enabled", "budget_tokens": 1024}, {"effort": "low", "summary": "auto"}),
        ({"type": "enabled", "budget_tokens": 32000}, {"effort": "high", "summary": "auto"}),
        ({"type": "adaptive"}, {"summary": "auto"}),
        ({"type": "disabled"}, None),
    ],
)
def test_thinking_asks_for_a_summary(thinking, reasoning):
    body = sent({"messages": [user("Hi")], "thinking": thinking}, "anthropic")
    assert body.get("reasoning") == reasoning


def test_a_program_is_the_parent_of_its_calls():
    nested = [{**item, "caller": {"type": "program", "caller_id": "p1"}} for item in shell(EXIT)]
    program, call = pure.run(response(PROGRAM, *nested, RAN), api="responses").cards
    assert pick(program, "name", "input", "result") == ("program", {"code": "add(1)"}, "2")
    assert pick(call, "parent", "state") == (program["id"], "success")


@pytest.mark.parametrize("sessions", [True, False])
async def test_a_program_waits_for_the_clients_result(rig, backend, sessions):
    caller = {"caller": {"type": "program", "caller_id": "p1"}}
    client = await rig("responses", sessions=sessions)
    backend.send(*response(PROGRAM, {**CALL, **caller}))
    backend.send(*response(RAN, message("Two")))
    first = await client.ask(CHAT, tools=["add"])
    second = await client.ask(CHAT, ran_add(), tools=["add"])
    assert (first.cards, first.calls, second.cards) == ([], [("add", {"a": 1})], ["program"])
    call = {key: value for key, value in CALL.items() if key != "id"}
    output = {"type": "function_call_output", "call_id": "c1", "output": "2", **caller}
    whole = [user("Hi"), PROGRAM, {**call, **caller}, output]
    assert backend.requests[-1].body["input"] == ([output] if sessions else whole)


def test_a_search_for_tools_gets_the_output_that_follows():
    shared = {"execution": "server", "status": "completed"}
    found = [{"type": "function", "name": "add", "parameters": {}, "strict": False}]
    items = [
        {"type": "tool_search_call", "id": "1", "arguments": {"q": "sum"}, **shared},
        {"type": "tool_search_output", "id": "2", "tools": found, **shared},
    ]
    (card,) = pure.run(response(*items), api="responses").cards
    assert (card["state"], '"add"' in card["result"]) == ("success", True)


def test_a_cited_file_is_a_source_and_a_containers_file_is_attached():
    span = {"start_index": 0, "end_index": 1, "container_id": "box"}
    cited = [
        {"type": "file_citation", "file_id": "f1", "filename": "a.pdf", "index": 0},
        {"type": "container_file_citation", "file_id": "f2", "filename": "b.png", **span},
    ]
    stream = pure.run(response(message("See", annotations=cited)), api="responses")
    (source,) = (one for c in stream.choices for one in c["delta"].get("annotations", ()))
    assert pick(source["url_citation"], "title", "url") == ("a.pdf", "/v1/files/f1")
    assert [pick(card, "attachments", "result") for card in stream.cards] == [
        (
            [{"name": "b.png", "media_type": "image/png", "url": ""}],
            "b.png: /v1/containers/box/files/f2/content",
        )
    ]


def test_a_shells_output_is_live():
    call, output = shell(EXIT)
    frames = [
        event("output_item.done", output_index=0, item=call),
        event("output_item.added", output_index=1, item={**output, "output": []}),
        event("shell_call_output_content.delta", output_index=1, delta={"stdout": "o"}),
        event("shell_call_output_content.delta", output_index=1, delta={"stderr": "ut"}),
        event("output_item.done", output_index=1, item=output),
        completed(),
    ]
    updates = pure.run(frames, api="responses").updates
    assert [pick(card, "state", "progress") for card in updates] == [
        *(("running", progress) for progress in (None, "o", "out")),
        ("success", None),
    ]


@pytest.mark.parametrize(
    ("ending", "complete"),
    [({}, True), ({"ending": "failed"}, False), ({"usage": {"output_tokens": 3}}, False)],
)
def test_partial_counts_say_so(ending, complete):
    events = pure.pipeline(api="responses").decoder.feed(b"".join(response(**ending)))
    assert [one.complete for one in events if isinstance(one, Usage)] == [complete]


async def test_a_clients_call_beside_an_approval_reaches_the_client(rig):
    client = await rig("responses")
    client.plays(*response(CALL, {"type": "mcp_approval_request", "id": "ask_1", **MCP}))
    await client.each(
        [("add", {"a": 1})], lambda r: r.calls, [CHAT, Way("responses", True)], tools=["add"]
    )
