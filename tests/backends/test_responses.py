"""OpenAI's side of the Responses API. Every item is checked against the official SDK's types."""

import json

import pytest
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from tests.fidelity.views import WAYS
from tests.support import pure, wire
from tests.support.backend import Head
from tests.support.chat import Chat, states
from tests.support.wire import pick, user
from toolcards.model.request import RequestError

ITEM = TypeAdapter(ResponseOutputItem)
CALL = {"type": "function_call", "id": "fc", "call_id": "c1", "name": "add", "arguments": '{"a":1}'}
MCP = {"server_label": "docs", "name": "find", "arguments": '{"q":"x"}'}
ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


def message(text, **more):
    part = {"type": "output_text", "text": text, "annotations": [], **more}
    return {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }


def response(*items, reply_id="resp_1", ending="completed", **fields):
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    whole = {"id": reply_id, "status": ending, "output": items, "usage": usage, **fields}
    events = [{"type": "response.created", "response": {"id": reply_id}}]
    for index, item in enumerate(items):
        if not item["type"].startswith("future"):
            ITEM.validate_python(item)
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{ending}", "response": whole})
    return [wire.frame(event, event["type"]) for event in events]


@pytest.fixture
async def chat(launch, backend):
    backend.responder = lambda seen: response(
        message("OK"), reply_id=f"resp_{len(backend.requests)}"
    )
    return Chat(await launch({"api": "responses"}))


def shell(outcome):
    output = [{"stdout": "out", "stderr": "", "outcome": outcome}]
    shared = {"call_id": "s", "status": "completed"}
    return [
        {"type": "shell_call", "id": "1", "action": {"commands": ["ls"]}, **shared},
        {"type": "shell_call_output", "id": "2", "output": output, **shared},
    ]


def hosted(kind, status="completed", **fields):
    return [{"type": f"{kind}_call", "id": "1", "status": status, **fields}]


@pytest.mark.parametrize(
    ("items", "card"),
    [
        (hosted("mcp", **MCP, output="Found"), ("mcp__docs__find", {"q": "x"}, "success", "Found")),
        (hosted("mcp", "failed", **MCP), ("mcp__docs__find", {"q": "x"}, "error", "")),
        (
            hosted(
                "web_search",
                action={
                    "type": "search",
                    "query": "x",
                    "sources": [{"type": "url", "url": "https://a.example"}],
                },
            ),
            ("web_search", {"type": "search", "query": "x"}, "success", "https://a.example"),
        ),
        (
            hosted("file_search", "incomplete", queries=["x"]),
            ("file_search", {"queries": ["x"]}, "interrupted", ""),
        ),
        (
            hosted(
                "code_interpreter",
                code="1+1",
                container_id="c",
                outputs=[{"type": "logs", "logs": "2"}],
            ),
            ("code_interpreter", {"code": "1+1"}, "success", "2"),
        ),
        (
            shell({"type": "exit", "exit_code": 0}),
            ("shell", {"commands": ["ls"]}, "success", "out"),
        ),
        (
            shell({"type": "exit", "exit_code": 2}),
            ("shell", {"commands": ["ls"]}, "error", "Exit code 2\nout"),
        ),
        (shell({"type": "timeout"})[:1], ("shell", {"commands": ["ls"]}, "interrupted", None)),
        (hosted("future", query="x", output="y"), ("future", {"query": "x"}, "success", "y")),
    ],
)
def test_hosted_tools(items, card):
    stream = pure.run(response(*items, message("Done")), api="responses")
    assert [pick(one, "name", "input", "state", "result") for one in stream.cards] == [card]
    assert (stream.text, stream.finishes) == ("Done", ["stop"])


def test_a_generated_image_is_an_attachment():
    (card,) = pure.run(response(*hosted("image_generation", result="AAAA")), api="responses").cards
    assert (card["result"], card["attachments"][0]["url"]) == ("", "data:image/png;base64,AAAA")


@pytest.mark.parametrize("whole", [False, True])
async def test_reasoning_sources_usage_and_a_clients_call_in_every_view(rig, whole):
    cited = {
        "type": "url_citation",
        "url": "https://a.example",
        "title": "A",
        "start_index": 0,
        "end_index": 1,
    }
    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm"}]}
    frames = response(thought, message("Yes", annotations=[cited]), CALL)
    document = json.dumps(json.loads(frames[-1].partition(b"data: ")[2])["response"]).encode()
    client = await rig("responses")
    client.plays(*([Head(200, "application/json"), document] if whole else frames))
    for way in WAYS:
        reading = await client.ask(way, tools=["add"])
        assert (reading.reasoning, reading.calls) == ("Hm", [("add", {"a": 1})]), way
        assert reading.text.startswith("Yes"), way
        if way.view == "cards":
            assert (reading.sources, reading.usage) == (["https://a.example"], (7, 3))


@pytest.mark.parametrize(
    "ending",
    [
        {"ending": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
        {"ending": "failed", "error": {"code": "server_error", "message": "Broke"}},
    ],
)
async def test_a_reply_that_did_not_end_well_hands_over_no_call(rig, ending):
    client = await rig("responses")
    client.plays(*response(message("Half"), CALL, **ending))
    await client.each([], lambda reading: reading.calls, tools=["add"])
    reading = await client.ask(WAYS[0], tools=["add"])
    assert "Broke" in str(reading.error) if "error" in ending else reading.finish == "length"


async def test_a_chain_goes_on_and_branches(chat, backend):
    chat.messages = [{"role": "system", "content": "Be brief."}]
    await chat.say("One")
    await chat.say("Two")
    await chat.edit("Other")
    await chat.say("Three")
    bodies = [seen.body for seen in backend.requests]
    assert [body.get("previous_response_id") for body in bodies] == [
        None,
        "resp_1",
        "resp_1",
        "resp_3",
    ]
    assert [body["input"] for body in bodies] == [
        [user(t)] for t in ("One", "Two", "Other", "Three")
    ]
    assert {body["instructions"] for body in bodies} == {"Be brief."}


async def test_a_lost_chain_is_given_the_history(chat, backend):
    backend.send(*response(*hosted("mcp", **MCP, output="Found"), message("OK")))
    await chat.say("One")
    backend.send(Head(400, "application/json"), b'{"error":{"code":"previous_response_not_found"}}')
    assert (await chat.say("Two")).text == "OK"
    body = backend.requests[-1].body
    assert [item.get("role") or item["type"] for item in body["input"]] == [
        "user",
        "function_call",
        "function_call_output",
        "assistant",
        "user",
    ]
    assert "previous_response_id" not in body


@pytest.mark.parametrize("sessions", [True, False])
async def test_a_clients_result_goes_back(launch, backend, sessions):
    thought = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "sealed"}
    backend.send(*response(thought, CALL))
    backend.send(*response(message("2")))
    proxy = await launch({"api": "responses", "sessions": sessions})
    (call,) = next(
        c["delta"]["tool_calls"]
        for c in (await proxy.chat(tools=[ADD], model="o3")).choices
        if "tool_calls" in c["delta"]
    )
    del call["index"]
    result = {"role": "tool", "tool_call_id": "c1", "content": "2"}
    await proxy.chat(
        [user("Hi"), wire.assistant(None, tool_calls=[call]), result], tools=[ADD], model="o3"
    )
    body = backend.requests[-1].body
    output = {"type": "function_call_output", "call_id": "c1", "output": "2"}
    if sessions:
        assert pick(body, "previous_response_id", "input") == ("resp_1", [output])
    else:
        sealed, made = ({k: v for k, v in item.items() if k != "id"} for item in (thought, CALL))
        assert body["input"] == [user("Hi"), sealed, made, output]
        assert pick(body, "store", "include") == (False, ["reasoning.encrypted_content"])


@pytest.mark.parametrize(("answer", "state"), [("yes", "success"), ("no", "error")])
async def test_an_mcp_approval(chat, backend, answer, state):
    tools = [{"type": "mcp", "server_label": "docs", "server_url": "https://docs.example"}]
    backend.send(*response({"type": "mcp_approval_request", "id": "ask_1", **MCP}))
    assert "mcp__docs__find" in (await chat.say("Find", tools=tools)).text
    ran = hosted("mcp", **MCP, output="Found", approval_request_id="ask_1") * (answer == "yes")
    backend.send(*response(*ran, message("Done"), reply_id="resp_2"))
    assert states(await chat.say(answer, tools=tools)) == [state]
    decided = {
        "type": "mcp_approval_response",
        "approval_request_id": "ask_1",
        "approve": answer == "yes",
    }
    assert pick(backend.requests[1].body, "previous_response_id", "input", "tools") == (
        "resp_1",
        [decided],
        tools,
    )
    await chat.say("Next")
    assert pick(backend.requests[2].body, "previous_response_id", "input") == (
        "resp_2",
        [user("Next")],
    )


def test_settings_are_translated():
    image = {"type": "image_url", "image_url": {"url": "https://a.example/a.png", "detail": "low"}}
    shape = {"name": "n", "schema": {"type": "object"}, "strict": True}
    asked = {
        "model": "gpt-5.2",
        "messages": [user([image])],
        "max_tokens": 99,
        "temperature": 0,
        "reasoning_effort": "max",
        "response_format": {"type": "json_schema", "json_schema": shape},
        "web_search_options": {},
        "tools": [ADD],
        "tool_choice": {"type": "function", "function": {"name": "add"}},
    }
    assert json.loads(pure.outgoing(asked, api="responses").body) == {
        "model": "gpt-5.2",
        "input": [
            user([{"type": "input_image", "image_url": "https://a.example/a.png", "detail": "low"}])
        ],
        "stream": True,
        "max_output_tokens": 99,
        "reasoning": {"effort": "xhigh", "summary": "auto"},
        "text": {"format": {"type": "json_schema", **shape}},
        "tools": [{"type": "function", **ADD["function"], "strict": False}, {"type": "web_search"}],
        "tool_choice": {"type": "function", "name": "add"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


@pytest.mark.parametrize(
    ("api", "setting", "says"),
    [
        ("responses", {"stop": ["x"]}, "`stop`"),
        ("responses", {"n": 2}, "`n`"),
        ("responses", {"tools": [{"type": "computer"}]}, "'computer'"),
        ("ag-ui", {"n": 2}, "several choices"),
        ("langgraph", {"response_format": {"type": "json_object"}}, "a response format"),
        ("acp", {"tools": [ADD], "tool_choice": "required"}, "a forced tool call"),
    ],
)
def test_what_cannot_be_said_is_refused_by_name(api, setting, says):
    with pytest.raises(RequestError, match=says):
        pure.outgoing({"model": "m", "messages": [user("Hi")], **setting}, api=api)


@pytest.mark.parametrize("model", ["hermes-agent", "m"])
async def test_hermes_without_an_answer_after_a_call_is_no_success(chat, backend, model):
    chat.model = model
    backend.send(*response(message("Starting."), *shell({"type": "exit", "exit_code": 0})))
    reply = await chat.say("Go")
    assert states(reply) == ["success"]
    assert ("is unknown" in str(reply.error), reply.done) == (model != "m", model == "m")


@pytest.mark.parametrize("separator", ["\n", " "])
async def test_hermes_gets_a_long_message_in_parts_that_it_does_not_cut(chat, backend, separator):
    chat.model, text = "hermes-agent", separator.join(map(str, range(30_000)))
    await chat.say(text)
    parts = [part["text"] for part in backend.requests[0].body["input"][0]["content"]]
    assert max(map(len, parts)) <= 65_536
    assert separator.strip(" ").join(parts) == text
