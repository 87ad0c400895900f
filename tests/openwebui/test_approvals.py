"""Approvals through `ask_user`, over real sockets, with a scripted AG-UI agent."""

import json

import pytest

from tests.openwebui.agent import ag_ui_call, ag_ui_result, ag_ui_run, approved, prompts
from tests.openwebui.test_requests import BASE, IDS
from tests.openwebui.test_wire import client_calls, items
from tests.support import wire
from tests.support.chat import blocks_in
from toolcards.protocols.questions import BREAK

TOOLS = [{"type": "function", "function": {"name": "ask_user", "parameters": {"type": "object"}}}]
SEND = ag_ui_call("a", "send", to="sam")
SENT = ag_ui_run(ag_ui_result("a", "Sent."), "Done.")


def pressed(label, status="answered"):
    answer = {"type": "option", "option_index": 1, "label": label}
    return json.dumps({"status": status, "answers": {"approval": answer}})


def answered(stream, result):
    """What Open WebUI adds to the history."""
    (call,) = client_calls(stream)
    answer = {"role": "tool", "tool_call_id": call["id"], "content": result}
    return [wire.assistant(stream.text.strip(), tool_calls=[call]), answer]


@pytest.fixture
async def proxy(launch):
    return await launch({"api": "ag-ui", "models": ["m"]})


def go(proxy, *messages, base=BASE, tools=TOOLS, headers=IDS):
    return proxy.post([wire.user("Go"), *messages], base, headers, tools=tools)


async def chat(*args, **options):
    response = await go(*args, **options)
    assert response.status_code == 200, response.text
    return wire.Stream(response.content)


async def test_the_reply_shows_the_whole_call_and_leaves_only_the_question_to_run(proxy, backend):
    text = "x" * 600 + "<think>; rm b</think> {{user}} <code_interpreter> a < b"
    backend.send(*ag_ui_run(ag_ui_call("a", "send", text=text), asks="a"))
    stream = await chat(proxy)
    (shown,) = blocks_in(stream.text)
    assert shown.replace(BREAK, "") == f"text: {text}"
    assert not any(word in shown for word in ("<think", "</think", "<code_interpreter", "{{"))
    assert "Reply **yes**" not in stream.text
    kept = {item["id"]: item["type"] for item in items(stream)}
    assert set(kept.values()) == {"pending_tool_result"}
    assert [call["function"]["name"] for call in client_calls(stream)] == ["ask_user"]
    assert stream.finishes == ["tool_calls"]


@pytest.mark.parametrize(
    ("result", "allowed"),
    [
        (pressed("Allow"), True),
        (pressed("Always allow"), True),
        (pressed("Refuse"), False),
        (pressed("Allow", "cancelled"), False),
        ('{"status":"answered","answers":{"approval":{"type":"other","text":"Allow"}}}', False),
        ("Error: tool call rejected by user.", False),
        ('{"status":"error","error":"Event call timed out."}', False),
        ("yes", False),
    ],
)
async def test_only_a_button_allows_and_only_once(proxy, backend, result, allowed):
    backend.send(*ag_ui_run("Sending.", SEND, asks="a"))
    backend.send(*SENT)
    history = answered(await chat(proxy), result)
    resumed = await chat(proxy, *history)
    assert approved(backend.requests[1]) == {"a": allowed}
    assert items(resumed)[-1]["status"] == ("completed" if allowed else "rejected")
    assert "This answer changed nothing." in (await chat(proxy, *history)).text
    assert len(backend.requests) == 2


async def test_two_calls_are_asked_in_turn_and_later_history_has_no_question(proxy, backend):
    backend.send(*ag_ui_run("Sending.", SEND, ag_ui_call("b", "send", to="kim"), asks="ab"))
    backend.send(*SENT)
    backend.send(*ag_ui_run("Fine."))
    history = answered(await chat(proxy), pressed("Allow"))
    second = await chat(proxy, *history)
    assert ("kim" in second.text, len(backend.requests)) == (True, 1)
    history += answered(second, pressed("Refuse"))
    resumed = await chat(proxy, *history)
    assert approved(backend.requests[1]) == {"a": True, "b": False}
    await chat(proxy, *history, wire.assistant(resumed.text), wire.user("Thanks"))
    assert prompts(backend.requests[2]) == ["Go", "Thanks"]
    assert not any(word in json.dumps(backend.messages) for word in ("ask_user", "Allow this"))
    assert len({seen.body["threadId"] for seen in backend.requests}) == 1


@pytest.mark.parametrize("options", [{"tools": []}, {"base": "/openwebui-legacy/v1"}])
async def test_without_the_tool_the_answer_is_typed(proxy, backend, options):
    backend.send(*ag_ui_run(SEND, asks="a"))
    backend.send(*SENT)
    asking = await chat(proxy, **options)
    assert asking.text.endswith("Reply **yes**, **always** or **no**.")
    assert not client_calls(asking)
    resumed = await chat(proxy, wire.assistant(asking.text), wire.user("yes"), **options)
    assert approved(backend.requests[1]) == {"a": True}
    assert b"Sent." in resumed.raw
