"""The Responses view, through the stream helpers of the official SDKs."""

import asyncio
import json
import re
import sys
from functools import partial

import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.backends.test_recordings import APIS, recorded
from tests.backends.test_responses import CALL, MCP, hosted, message, response
from tests.sdks.clients import HERE, require_node_modules
from tests.sdks.test_docs import demo, output_of
from tests.support import pure, wire
from tests.support.backend import CUT
from tests.support.wire import assistant, pick, user
from toolcards.demo import approval
from toolcards.model.cards import REFUSED

ADD = {"type": "function", "name": "add", "parameters": {"type": "object"}, "strict": False}
DOCS = {"type": "mcp", "server_label": "docs", "server_url": "https://docs.example"}
EVENT = TypeAdapter(ResponseStreamEvent)
ROUTE = "/responses/v1/responses"


async def in_python(proxy, **body):
    http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False)
    base = f"{proxy.url}/responses/v1"
    client = openai.AsyncOpenAI(base_url=base, api_key="key", http_client=http)
    async with client, client.responses.stream(model="m", **body) as stream:
        return (await stream.get_final_response()).to_dict(warnings=False)


async def in_node(proxy, **body):
    require_node_modules()
    pipe, order = asyncio.subprocess.PIPE, json.dumps({"model": "m", **body}).encode()
    process = await asyncio.create_subprocess_exec(
        "node", HERE / "responses.mjs", f"{proxy.url}/responses/v1", stdin=pipe, stdout=pipe
    )
    answer = json.loads((await process.communicate(order))[0])
    if "thrown" in answer:
        raise openai.OpenAIError(answer["thrown"])
    return answer


async def whole(proxy, **body):
    answer = await proxy.http.post(ROUTE, json={"model": "m", **body})
    if answer.is_error:
        raise openai.OpenAIError(answer.text)
    return answer.json()


@pytest.fixture(params=[in_python, whole, pytest.param(in_node, marks=pytest.mark.node)])
def create(request):
    return request.param


def shown(reply):
    def one(item):
        if item["type"] == "mcp_call":
            error = item["error"] and item["error"]["content"]
            return item["name"], item["status"], error or item["output"]
        parts = item.get("content") or item.get("summary")
        return parts[0].get("text", parts[0].get("refusal")) if parts else item["type"]

    return list(map(one, reply["output"]))


def answering(reply, approve):
    asked = (item for item in reply["output"] if item["type"] == "mcp_approval_request")
    kind = "mcp_approval_response"
    return [{"type": kind, "approval_request_id": one["id"], "approve": approve} for one in asked]


def events_of(steps, **options):
    return pure.run(steps, view="responses", **options).frames


CITED = {"type": "url_citation", "url_citation": {"url": "https://a.example/", "title": "A"}}
EVERYTHING = [
    wire.chunk({"reasoning_content": "Hm"}),
    "One. ",
    wire.start(1, "ls(path=a)"),
    "Two. ",
    wire.done(1, "ls(path=a)", "a.txt"),
    wire.done(2, "cat(path=b)", "Error: no such file"),
    wire.chunk({"annotations": [CITED]}),
    wire.start(3, "sleep()"),
    wire.chunk({"refusal": "No."}),
    wire.native_call("c1", "add", "{a: 1}"),
    wire.chunk({}, "tool_calls", usage={"prompt_tokens": 7, "completion_tokens": 3}),
    wire.DONE,
]


async def test_every_kind_of_item(create, proxy, backend):
    backend.send(*EVERYTHING)
    reply = await create(proxy, input="Go", tools=[ADD])
    assert shown(reply) == [
        "Hm",
        "One. ",
        ("ls", "completed", "a.txt"),
        "Two. ",
        ("cat", "failed", "Error: no such file"),
        ("sleep", "incomplete", "The call was interrupted before it gave a result."),
        "No.",
        "function_call",
    ]
    assert reply["output"][3]["content"][0]["annotations"][0]["url"] == "https://a.example/"
    assert pick(reply["output"][-1], "call_id", "arguments") == ("c1", "{a: 1}")
    assert pick(reply["usage"], "input_tokens", "output_tokens", "total_tokens") == (7, 3, 10)


@pytest.mark.parametrize(
    ("steps", "api", "last"),
    [
        (EVERYTHING, "openai", "completed"),
        (EVERYTHING[:3], "openai", "failed"),
        (["Half", wire.chunk({}, "length"), wire.DONE], "openai", "incomplete"),
        *(([recorded(name)], api, "completed") for name, api in APIS.items() if api != "langgraph"),
        (list(map(wire.frame, approval.events({"messages": []}))), "ag-ui", "completed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_events_fit_the_sdks_types_and_are_the_same_in_a_replay(steps, api, last):
    events = events_of(steps, api=api)
    for event in events:
        EVENT.validate_python(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert (events[-1]["type"], events) == (f"response.{last}", events_of(steps, api=api))


async def test_a_cut_raises(create, proxy, backend):
    backend.send("Half", wire.start(1, "ls()"), 0.05, CUT)
    with pytest.raises(openai.OpenAIError, match="closed the connection"):
        await create(proxy, input="Go")


@pytest.mark.parametrize("name", ["hermes-responses", "langgraph"])
async def test_an_agents_calls_are_cards_at_their_anchors(create, launch, backend, name):
    status = [b'{"status": "success"}']
    backend.responder = lambda seen: status if seen.method == "GET" else [recorded(name)]
    reply = await create(await launch({"api": APIS[name], "models": ["m"]}), input="Go")
    kinds = [item.get("status") if "name" in item else item["type"] for item in reply["output"]]
    assert kinds == ["message", "completed", "message", "failed", "message"]


async def test_a_full_input_is_the_history(create, launch, backend):
    proxy = await launch({"history": "native"})
    backend.say("One.", wire.done(1, "ls(path=a)", "a.txt"), wire.native_call("c1", "add", "{}"))
    said = [user("Go")]
    said += (await create(proxy, input=said, tools=[ADD]))["output"]
    said.append({"type": "function_call_output", "call_id": "c1", "output": "2"})
    await create(proxy, input=said, tools=[ADD], instructions="Be brief.")
    assert [pick(one, "role", "content") for one in backend.messages] == [
        ("system", "Be brief."),
        ("user", "Go"),
        ("assistant", "One."),
        ("tool", "a.txt"),
        ("tool", "2"),
    ]


async def test_signed_thinking_goes_back_with_the_clients_call(launch, backend):
    thinking = {"type": "thinking", "thinking": "Hm", "signature": "signed"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1}}
    backend.responder = lambda seen: wire.anthropic_reply(thinking, call, stop="tool_use")
    ask = partial(whole, await launch({"api": "anthropic"}), tools=[ADD])
    result = {"type": "function_call_output", "call_id": "toolu_1", "output": "2"}
    await ask(input=[user("Go"), *(await ask(input="Go"))["output"], result])
    assert backend.messages[1]["content"] == [thinking, call]


@pytest.mark.parametrize("approve", [True, False])
async def test_an_agents_approval(create, launch, backend, approve):
    backend.responder = lambda seen: list(map(wire.frame, approval.events(seen.body)))
    ask = partial(create, await launch({"api": "ag-ui", "models": ["m"]}))
    first = await ask(input="Clean up")
    asked = first["output"][-1]
    assert json.loads(asked["arguments"])["command"] == "rm -r build/cache"
    said = [user("Clean up"), *first["output"], *answering(first, approve)]
    second = await ask(input=said)
    assert shown(second)[0] == (
        ("Bash", "completed", "") if approve else ("Bash", "failed", REFUSED)
    )
    assert second["output"][0]["approval_request_id"] == asked["id"]
    assert (
        backend.requests[1].body["resume"][0].get("payload", {}).get("approved", False) is approve
    )
    assert "This answer changed nothing." in json.dumps(await ask(input=said))
    await ask(input=[*said, *second["output"], user("More")])
    opening, _, following = (seen.body for seen in backend.requests)
    assert following["threadId"] == opening["threadId"]
    assert [one["content"] for one in following["messages"] if one["role"] == "user"] == [
        "Clean up",
        "More",
    ]


async def test_a_responses_upstream_gets_and_gives_its_items_unchanged(create, launch, backend):
    span = {"start_index": 0, "end_index": 1}
    cited = {"type": "url_citation", "url": "https://a.example", "title": "A", **span}
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {**message("Looking."), "id": "m1", "phase": "commentary"},
        *hosted("web_search", action={"type": "search", "query": "x"}),
        {**message("Found.", annotations=[cited]), "id": "m2"},
        {**message("And."), "id": "m3"},
        {"type": "custom_tool_call", "id": "ct", "call_id": "c0", "name": "sql", "input": "SELECT"},
        CALL,
    ]
    backend.responder = lambda seen: response(*items, service_tier="flex")
    proxy = await launch({"api": "responses"})
    tools = [ADD, {"type": "custom", "name": "sql"}, {"type": "web_search"}]
    body = {"input": [user("Go")], "tools": tools, "store": False, "truncation": "auto"}
    reply = await create(proxy, **body)
    assert (without_parsed(reply["output"]), reply["service_tier"]) == (items, "flex")
    body["input"] += [
        *items,
        {"type": "custom_tool_call_output", "call_id": "c0", "output": "1"},
        {"type": "function_call_output", "call_id": "c1", "output": "2"},
    ]
    await create(proxy, **body)
    assert backend.requests[-1].body == {**body, "model": "m", "stream": True}


def without_parsed(value):
    """The SDKs add these fields."""
    if isinstance(value, dict):
        return {k: without_parsed(v) for k, v in value.items() if not k.startswith("parsed")}
    return list(map(without_parsed, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("stored", [True, False])
async def test_an_upstreams_approval_beside_a_clients_call(launch, backend, stored):
    request = {"type": "mcp_approval_request", "id": "ask_1", **MCP}
    backend.send(*response(CALL, request, store=stored))
    ran = hosted("mcp", **MCP, output="Found", approval_request_id="ask_1")
    backend.responder = lambda seen: response(*ran, message("Done"), store=stored)
    ask = partial(in_python, await launch({"api": "responses"}), tools=[ADD, DOCS], store=stored)
    first = await ask(input="Go")
    assert shown(first) == ["function_call", "mcp_approval_request"]
    assert pick(first["output"][1], "server_label", "name") == ("docs", "find")
    result = {"type": "function_call_output", "call_id": "c1", "output": "2"}
    said = [user("Go"), *first["output"], *answering(first, True), result]
    second = await ask(input=said)
    assert shown(second) == [("find", "completed", "Found"), "Done"]
    body = backend.requests[1].body
    decided = {"type": "mcp_approval_response", "approval_request_id": "ask_1", "approve": True}
    assert body["input"][-2:] == [result, decided]
    assert (request in body["input"], "previous_response_id" in body) == (not stored, stored)
    await ask(input=[*said, *second["output"], user("More")])
    assert [one.get("type") for one in backend.requests[2].body["input"]] == [
        None,
        *("function_call", "function_call_output") * 2,
        "message",
        None,
    ]


async def test_hermes_goes_on_in_its_chain(launch, backend):
    backend.responder = lambda seen: [recorded("hermes-responses")]
    ask = partial(whole, await launch({"api": "responses"}), model="hermes-agent")
    await ask(input=[user("Go"), *(await ask(input="Go"))["output"], user("More")])
    body = backend.requests[-1].body
    assert (body["input"], body["previous_response_id"][:9]) == ([user("More")], "resp_7696")


def test_settings_images_and_files_are_translated():
    image, pdf = "data:image/png;base64,AAAA", "data:application/pdf;base64,AAAA"
    content = [
        {"type": "input_image", "image_url": image},
        {"type": "input_file", "filename": "a.pdf", "file_data": "AAAA"},
        {"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,SGk="},
    ]
    shape = {"name": "n", "schema": {"type": "object"}, "strict": True}
    body = {
        "model": "m",
        "input": [user(content)],
        "max_output_tokens": 99,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", **shape}},
        "tools": [ADD, {**ADD, "name": "other"}, {"type": "mcp", "server_label": "toolcards"}],
        "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [ADD]},
    }
    sent = json.loads(pure.outgoing(body, "responses").body)
    assert sent["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": image}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
        {"type": "text", "text": "a.txt:\nHi"},
    ]
    assert pick(sent, "max_tokens", "reasoning_effort", "tool_choice") == (99, "low", "required")
    assert sent["response_format"] == {"type": "json_schema", "json_schema": shape}
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["add"]


STRAY = {"type": "mcp_approval_response", "approval_request_id": f"mcpr_tc_{'0' * 24}"}


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ({"input": []}, "`input`"),
        ({"input": [{"role": "tool"}]}, "`input[0].role`"),
        ({"input": [{"type": "function_call", "name": "a"}]}, "`input[0].call_id`"),
        ({"input": [{**STRAY, "approve": "false"}]}, "true or false"),
        ({"input": [{**STRAY, "approve": True}]}, "not in `input`"),
        ({"input": [assistant("A"), {"id": "msg_1"}]}, "`item_reference`"),
        ({"tools": [{"type": "web_search"}]}, "`web_search`"),
        ({"previous_response_id": "resp_1"}, "'resp_1' not found"),
        ({"background": True, "store": False}, "`background`"),
    ],
)
async def test_what_cannot_be_served_is_refused_by_name(proxy, backend, body, says):
    answer = await proxy.http.post(ROUTE, json={"model": "m", "input": "Hi", **body})
    assert (answer.status_code, backend.requests) == (400, [])
    assert says in answer.json()["error"]["message"]


async def test_v1_is_the_view_only_for_an_upstream_without_the_route(launch, backend):
    apis = ("openai", "responses", "anthropic")
    proxy = await launch(
        upstreams=[{"name": api, "api": api, "url": backend.url, "models": [api]} for api in apis]
    )
    backend.responder = lambda seen: wire.anthropic_reply({"type": "text", "text": "OK"})
    for api in apis:
        answer = await proxy.http.post("/v1/responses", json={"model": api, "input": "Hi"})
    assert [seen.path for seen in backend.requests] == [*["/v1/responses"] * 2, "/v1/messages"]
    assert shown(answer.json()) == ["OK"]
    listed = (await proxy.http.get("/responses/v1/models")).json()["data"]
    assert tuple(model["id"] for model in listed) == apis


async def output_of_example(page, language, *command, before=""):
    text = (HERE.parent.parent / "docs" / page).read_text()
    source = before + re.search(rf"```{language}\n(.*?)```", text, re.S)[1]
    async with demo() as proxy:
        return await output_of(*command, source=source.replace("http://127.0.0.1:8790", proxy.url))


@pytest.mark.slow
async def test_the_guides_example():
    yes = 'input = lambda question: "yes"\n'
    printed = await output_of_example("guides/app.md", "python", sys.executable, "-", before=yes)
    assert re.search(r"\[completed\] Bash .*rm -r build/cache", printed)


@pytest.mark.node
async def test_the_manuals_javascript_example():
    printed = await output_of_example("responses.md", "js", "node", "--input-type=module")
    assert printed.endswith("19 + 23 is **42**.\n")


@pytest.mark.slow
async def test_the_manuals_example():
    printed = await output_of_example("responses.md", "python", sys.executable, "-")
    assert re.fullmatch(r"Let me add those up\.\ncompleted: add gave .*42.*\n.*42\*\*\.\n", printed)
