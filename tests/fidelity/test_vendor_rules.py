"""What Anthropic and DeepSeek need back, and the blocks that a Messages client can send back."""

import json

import pytest

from tests.fidelity.views import Way, ways
from tests.support import pure, wire
from tests.support.backend import saying
from tests.support.wire import assistant, user
from toolcards.model.events import Usage

CHAT, MESSAGES = Way("cards", True), Way("anthropic", True)


def use(call_id, name="build", **fields):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}, **fields}


def result(call_id, text, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": text, **fields}


def long_call(*ending):
    opening = [user("Go"), assistant([use("a")]), user([result("a", "Begun", status="running")])]
    return {"model": "m", "max_tokens": 9, "stream": True, "messages": [*opening, *ending]}


@pytest.mark.parametrize(
    "ending",
    [
        [assistant("Soon."), user([result("a", "Built", status="completed")])],
        [user([result("a", "Half", status="running")]), user([result("a", "Built")])],
        [assistant([use("w", "wait")]), user([result("a", "Built"), result("w", "")])],
        [assistant([use("b")]), user([result("b", "", status="failed")])],
    ],
)
def test_results_with_a_status_go_on_unchanged(ending):
    body = long_call(*ending)
    assert json.loads(pure.outgoing(body, "anthropic", api="anthropic").body) == body


def test_later_results_keep_their_place_in_a_history_that_is_repaired():
    ending = [assistant("Soon."), user([result("a", "Broke", status="failed")])]
    body = long_call(*ending, assistant([use("b")]), user([result("b", "No", status="failed")]))
    body["messages"].append(user(" "))
    sent = json.loads(pure.outgoing(body, "anthropic", api="anthropic").body)["messages"]
    assert sent[2::2] == body["messages"][2:-1:2]


def test_another_api_gets_a_later_result_as_text():
    body = long_call(assistant("Soon."), user([result("a", "Broke", status="failed")]))
    sent = json.loads(pure.outgoing(body, "anthropic").body)["messages"]
    assert sent[-1] == user("Error from an earlier tool call:\nBroke")


@pytest.mark.parametrize("held", [False, True])
async def test_a_workspace_is_named_only_with_the_callers_own_key(rig, backend, held):
    own = {"key_env": "HELD", "environ": {"HELD": "held-key", "TOOLCARDS_CLIENT_KEYS": "key"}}
    client = await rig("anthropic", **(own if held else {}))
    client.plays(*wire.anthropic_reply({"type": "text", "text": "OK"}))
    headers = {"anthropic-workspace-id": "w", "anthropic-user-profile-id": "p"}
    await client.sent(MESSAGES, headers=headers)
    seen = backend.requests[-1].headers
    assert {name: seen[name] for name in headers if name in seen} == ({} if held else headers)


def after_call(prompt):
    call = {"id": "toolu_1", "type": "function", "function": {"name": "build", "arguments": "{}"}}
    done = {"role": "tool", "tool_call_id": "toolu_1", "content": "Built"}
    return [user(prompt), assistant("", tool_calls=[call]), done]


async def test_a_call_from_code_goes_back_with_its_caller_and_container(rig):
    call = use("toolu_1", caller={"type": "code_execution_20260120", "tool_id": "srvtoolu_1"})
    frames = wire.anthropic_reply(call, stop="tool_use")
    frames[-2] = frames[-2].replace(b'"stop_reason"', b'"container":{"id":"box"},"stop_reason"')
    client = await rig("anthropic")
    client.plays(*frames)
    for way in ways("openai", "ai-sdk", "ag-ui", stream=True):
        await client.ask(way, way.view, tools=["build"])
        body = await client.sent(way, after_call(way.view), tools=["build"])
        assert (body["messages"][1]["content"], body["container"]) == ([call], "box"), way


async def test_a_caller_reaches_no_other_api(launch, backend):
    upstreams = [
        {"name": api, "api": api, "url": backend.url, "models": [api]}
        for api in ("anthropic", "openai")
    ]
    proxy = await launch(upstreams=upstreams)
    backend.send(*wire.anthropic_reply(use("toolu_1", caller={"type": "direct"}), stop="tool_use"))
    await proxy.chat("Go", model="anthropic")
    await proxy.chat(after_call("Go"), model="openai")
    assert backend.messages == after_call("Go")


@pytest.mark.parametrize(
    ("model", "tools", "kept"),
    [("deepseek-v4-pro", ["add"], "Hm"), ("deepseek-v4-pro", [], None), ("m", ["add"], None)],
)
async def test_deepseek_with_tools_gets_all_its_reasoning_back(rig, model, tools, kept):
    client = await rig()
    client.plays(*saying(wire.chunk({"reasoning_content": "Hm"}), "A"))
    thought = [
        {"type": "thinking", "thinking": "Hm", "signature": ""},
        {"type": "text", "text": "A"},
    ]
    await client.ask(CHAT, "Stored", tools=tools, model=model)
    for way, prompt, said in (
        (MESSAGES, "Never stored", thought),
        (MESSAGES, "Stored", thought),
        (CHAT, "Stored", "A"),
    ):
        messages = [user(prompt), assistant(said), user("More")]
        body = await client.sent(way, messages, tools=tools, model=model)
        assert body["messages"][1].get("reasoning_content") == kept, (way, prompt)


@pytest.mark.parametrize(
    ("after", "texts"),
    [
        ([wire.native_call("c", "add", "{}")], []),
        ([wire.done(1, "ls()", "a"), "\n", wire.done(2, "ls()", "b"), " "], []),
        ([" ", "Yes", "\n"], ["\n\n Yes\n"]),
    ],
)
async def test_a_messages_client_gets_no_blank_text_block(rig, after, texts):
    client = await rig()
    client.plays(*saying(wire.chunk({"reasoning_content": "Hm"}), "\n\n", *after))

    def text_blocks(reading):
        return [block["text"] for block in reading.document["content"] if block["type"] == "text"]

    await client.each(texts, text_blocks, ways("anthropic"), tools=["add"])


def test_anthropics_counts_are_partial_until_the_reply_has_stopped():
    decoder = pure.pipeline(api="anthropic").decoder
    events = decoder.feed(b"".join(wire.anthropic_reply({"type": "text", "text": "A"})))
    counts = [(one.output_tokens, one.complete) for one in events if isinstance(one, Usage)]
    assert counts == [(1, False), (5, True)]
