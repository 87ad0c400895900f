"""What the backend gets for an AI SDK or AG-UI request, and which requests are refused."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import pure, wire
from tests.support.wire import assistant, done, user
from toolcards.model.request import RequestError

CARD = "call_tc_" + "0" * 24
PNG = "data:image/png;base64,AAAA"
IMAGE = {"type": "image_url", "image_url": {"url": PNG}}
AG_UI_IMAGE = {
    "type": "image",
    "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"},
}


def text(words):
    return {"type": "text", "text": words}


def ui(role, *parts):
    return {"role": role, "parts": list(parts)}


def file(media_type, url, **more):
    return {"type": "file", "mediaType": media_type, "url": url, **more}


def call(call_id, name="ask", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def sent(view, body, api="openai"):
    return json.loads(pure.outgoing(body, view, api=api).body)


HI = {
    "/ai-sdk/chat": {"messages": [ui("user", text("Hi"))]},
    "/ag-ui": {"messages": [user("Hi")]},
    "/v1/messages": {"model": "m", "messages": [user("Hi")], "stream": True},
}


@pytest.mark.parametrize("route", ["/ai-sdk/chat", "/ag-ui"])
async def test_the_model_comes_from_the_url_or_the_config(launch, backend, route):
    plain = await launch()
    refused = await plain.http.post(route, json=HI[route])
    assert refused.status_code == 400
    assert "?model=" in refused.json()["error"]["message"]
    configured = await launch(default_model="usual")
    await configured.http.post(route, json=HI[route])
    await configured.http.post(route, json=HI[route], params={"model": "a/b c"})
    assert [seen.body["model"] for seen in backend.requests] == ["usual", "a/b c"]


@pytest.mark.parametrize("route", HI)
async def test_only_configured_origins_are_served(launch, backend, route):
    proxy = await launch(allowed_origins=["http://localhost:3000"], default_model="m")
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,content-type,x-api-key",
    }
    for origin, statuses in [("http://localhost:3000", [200, 200]), ("http://other", [400, 403])]:
        responses = [
            await proxy.http.options(route, headers={"origin": origin, **asking}),
            await proxy.http.post(route, json=HI[route], headers={"origin": origin}),
        ]
        assert [response.status_code for response in responses] == statuses
        allowed = {response.headers.get("access-control-allow-origin") for response in responses}
        assert allowed == {origin if statuses[0] == 200 else None}
    assert len(backend.requests) == 1


async def test_the_ui_message_stream_names_itself(proxy):
    response = await proxy.http.post("/ai-sdk/chat?model=m", json=HI["/ai-sdk/chat"])
    assert response.headers["x-vercel-ai-ui-message-stream"] == "v1"


def test_ai_sdk_settings_system_and_tools():
    schema = {"type": "object", "properties": {"q": {"type": "string"}}}
    tools = {"ask": {"description": "Ask.", "parameters": schema}}
    body = {**HI["/ai-sdk/chat"], "system": "Be brief.", "tools": tools, "top_p": 0, "theme": "x"}
    assert sent("ai-sdk", body) == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, user("Hi")],
        "stream": True,
        "top_p": 0,
        "tools": [{"type": "function", "function": {"name": "ask", **tools["ask"]}}],
    }


def test_ag_ui_settings_context_and_roles():
    body = {
        "context": [{"description": "Page", "value": "/cart"}],
        "forwardedProps": {"temperature": 0.5, "theme": "x"},
        "state": {"secret": 1},
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "activity", "content": {"step": 1}},
            user("Hi"),
        ],
    }
    system = [{"role": "system", "content": words} for words in ("Page:\n/cart", "Be brief.")]
    assert sent("ag-ui", body) == {
        "model": "m",
        "messages": [*system, user("Hi")],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0.5,
    }


def test_attachments():
    pdf = "data:application/pdf;base64,AAAA"
    parts = [
        file("image/png", PNG),
        file("application/pdf", pdf, filename="a.pdf"),
        file("audio/mpeg", "data:audio/mpeg;base64,AAAA"),
        file("text/plain", "data:text/plain;base64,w6k=", filename="a.txt"),
        file("text/csv", "data:text/csv,a%2Cb"),
        file("application/pdf", "https://example.com/b"),
        {"type": "data-weather", "data": 1},
    ]
    assert sent("ai-sdk", {"messages": [ui("user", *parts)]})["messages"][0]["content"] == [
        IMAGE,
        {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "mp3"}},
        text("a.txt:\né"),
        text("a,b"),
        {
            "type": "file",
            "file": {"filename": "attachment.pdf", "file_data": "https://example.com/b"},
        },
    ]
    parts = [
        {"type": "binary", "mimeType": "image/png", "data": "AAAA"},
        {"type": "image", "source": {"type": "url", "value": PNG}},
        {"type": "document", "source": {"type": "data", "value": "AAAA"}},
        {"type": "document", "source": {"type": "file", "value": "file-1"}},
    ]
    assert sent("ag-ui", {"messages": [user(parts)]})["messages"][0]["content"] == [
        IMAGE,
        IMAGE,
        {"type": "file", "file": {"filename": "attachment.pdf", "file_data": pdf}},
        {"type": "file", "file": {"file_id": "file-1"}},
    ]


def test_an_image_in_a_result():
    answer = {"role": "tool", "toolCallId": "c1", "content": [text("Here."), AG_UI_IMAGE]}
    body = {"messages": [user("Hi"), {"role": "assistant", "toolCalls": [call("c1")]}, answer]}
    messages = sent("ag-ui", body)["messages"]
    assert (messages[2], messages[-1]) == (result("c1", "Here."), user([IMAGE]))
    (block,) = sent("ag-ui", body, "anthropic")["messages"][2]["content"]
    assert [part["type"] for part in block["content"]] == ["text", "image"]


@pytest.mark.parametrize("view", ["ai-sdk", "ag-ui"])
def test_a_card_that_the_store_does_not_have_keeps_its_place(view):
    recorded = (wire.DATA / f"recordings/sdks/{view}-next-turn.json").read_text()
    messages = sent(view, json.loads(recorded.replace('"c1"', f'"{CARD}"')))["messages"]
    assert messages == [user("hi"), assistant(f"A{done(1, 'my.tool(k=v)', 'res')}BC"), user("next")]


def test_each_state_of_a_client_tool():
    def part(call_id, state, **more):
        return {"type": "tool-ask", "toolCallId": call_id, "state": state, "input": {}, **more}

    parts = [
        part("a", "output-available", output={"n": 1}),
        part("b", "output-error", errorText="No."),
        part("c", "output-denied", approval={"reason": "Risky."}),
        {"type": "step-start"},
        text("Done."),
        {"type": "steering-message", "parts": [text("Go on.")]},
    ]
    body = {"messages": [ui("user", text("Hi")), ui("assistant", *parts)]}
    assert sent("ai-sdk", body)["messages"][1:] == [
        assistant(None, tool_calls=[call("a"), call("b"), call("c")]),
        result("a", '{"n":1}'),
        result("b", "Error: No."),
        result("c", "Error: The user did not allow this call. Risky."),
        assistant("Done."),
        user("Go on."),
    ]


@pytest.mark.parametrize(
    ("view", "body", "cause"),
    [
        ("ai-sdk", {"message": {}}, "whole conversation"),
        ("ai-sdk", {"messages": ["Hi"]}, "`messages` must be a list of objects"),
        ("ai-sdk", {"messages": [user("Hi")]}, "`messages[0]` must be a UI message"),
        ("ai-sdk", {"messages": [ui("tool")]}, "`messages[0].role`"),
        ("ai-sdk", {"messages": [ui("user")]}, "no message with any content"),
        ("ai-sdk", {"messages": [ui("assistant", {"type": "tool-a"})]}, "parts[0].toolCallId"),
        ("ai-sdk", {"messages": [ui("user", file("text/csv", "blob:a"))]}, "http or https"),
        ("ai-sdk", {"messages": [ui("user", file("text/csv", "data:;base64,A"))]}, "data URL"),
        ("ai-sdk", {**HI["/ai-sdk/chat"], "tools": ["ask"]}, "`tools` must map"),
        ("ag-ui", {"messages": []}, "at least one message"),
        ("ag-ui", {"messages": [{"role": "robot"}]}, "`messages[0].role`"),
        ("ag-ui", {"messages": [user(1)]}, "`messages[0].content`"),
        ("ag-ui", {"messages": [user([{"type": "smell"}])]}, "`messages[0].content[0].type`"),
        ("ag-ui", {"messages": [{"role": "tool"}]}, "`messages[0].toolCallId`"),
        ("ag-ui", {**HI["/ag-ui"], "tools": [{}]}, "`tools[0].name`"),
    ],
)
def test_a_bad_request_names_its_cause(view, body, cause):
    with pytest.raises(RequestError) as raised:
        sent(view, body)
    assert raised.value.status == 400
    assert cause in raised.value.message


def _slots(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


@pytest.mark.parametrize("view", ["ai-sdk", "ag-ui", "anthropic"])
@settings(max_examples=60)
@given(data=st.data())
def test_a_damaged_request_is_served_or_refused_and_never_crashes(view, data):
    body = json.loads((wire.DATA / f"recordings/sdks/{view}-next-turn.json").read_text())
    slots = list(_slots(body))
    for _ in range(2):
        holder, key = slots[data.draw(st.integers(0, len(slots) - 1))]
        holder[key] = data.draw(st.sampled_from([None, 1, "", "\ud800", CARD, [], [{}], {}]))
    with suppress(RequestError):
        assert sent(view, body, data.draw(st.sampled_from(["openai", "anthropic"])))["messages"]
