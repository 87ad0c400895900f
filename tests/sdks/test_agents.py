"""Approvals and whole results, in the libraries that have a way of their own to show them."""

import json

import pytest

from tests.support import wire
from toolcards.demo import approval
from toolcards.model.cards import REFUSED

pytestmark = pytest.mark.node
apps = pytest.mark.parametrize("client", ["ai-6", "ai-7", "ag-ui"], indirect=True)
ai_sdk = pytest.mark.parametrize("client", ["ai-6", "ai-7"], indirect=True)

DELETE = {"command": "rm -r build/cache", "description": "Deleting the build cache"}


@pytest.fixture
async def proxy(launch, backend):
    """In front of the demo's agent, which measures a folder and asks before it deletes it."""
    backend.responder = lambda seen: list(map(wire.frame, approval.events(seen.body)))
    return await launch({"api": "ag-ui", "models": ["m"]})


def answers(backend):
    """What each request to the agent said of its question, if anything."""
    resumes = (seen.body.get("resume") or [{}] for seen in backend.requests)
    return [resume[0].get("payload", {}).get("approved") for resume in resumes]


def calls(reply):
    return [part[2:] for part in reply["parts"] if part[0] == "tool"]


@apps
async def test_an_allowed_call_gets_its_result_in_the_same_part(client, proxy, backend):
    (reply,) = await client.talk(proxy, {"text": "Clean up", "answer": "yes"})
    assert (reply["asked"], reply["ran"], reply["error"]) == ([["Bash", DELETE]], [], None)
    assert calls(reply)[1:] == [(DELETE, "ok", "")]
    assert reply["parts"][-1] == ("text", "The cache is gone, which frees 412 MB.")
    assert answers(backend) == [None, True]


@apps
async def test_a_refused_call(client, proxy, backend):
    (reply,) = await client.talk(proxy, {"text": "Clean up", "answer": "no"})
    assert (reply["asked"], reply["ran"], reply["error"]) == ([["Bash", DELETE]], [], None)
    assert calls(reply)[1:] in ([(DELETE, "denied", None)], [(DELETE, "failed", REFUSED)])
    assert reply["parts"][-1] == ("text", "I have left the cache where it is.")
    assert (len(backend.requests), True in answers(backend)) == (2, False)


@apps
@pytest.mark.parametrize("first", ["yes", "no"])
async def test_the_next_turn_has_one_reply_and_no_answer(client, proxy, backend, first):
    turns = {"text": "One", "answer": first}, {"text": "Two", "answer": "yes"}
    replies = await client.talk(proxy, *turns)
    assert [(len(reply["asked"]), reply["error"]) for reply in replies] == [(1, None)] * 2
    opening, _, following, _ = (seen.body for seen in backend.requests)
    assert following["threadId"] == opening["threadId"]
    said = following["messages"]
    assert [one["content"] for one in said if one["role"] == "user"] == ["One", "Two"]
    made = [call["id"] for one in said for call in one.get("toolCalls", ())]
    assert [one["toolCallId"] for one in said if one["role"] == "tool"] == made
    assert len(made) == 2


@pytest.mark.parametrize("client", ["ag-ui"], indirect=True)
async def test_always_is_not_asked_again(client, proxy, backend):
    turns = {"text": "One", "answer": "always"}, {"text": "Two", "answer": "no"}
    _, second = await client.talk(proxy, *turns)
    assert (second["asked"], calls(second)[1:]) == ([], [(DELETE, "ok", "")])
    assert answers(backend) == [None, True, None, True]


@ai_sdk
async def test_a_message_in_place_of_an_answer_refuses(client, proxy, backend):
    first, second = await client.talk(proxy, "One", "Two")
    assert (calls(first)[1], second["error"]) == ((DELETE, "open", None), None)
    assert True not in answers(backend)
    assert backend.messages[-1]["content"] == "Two"


@ai_sdk
async def test_live_output_files_sources_and_usage(client, launch, backend):
    def tag(status, **more):
        return f"<tool>{json.dumps({'id': '1', 'name': 'plot', 'status': status, **more})}</tool>"

    image = {"name": "a.png", "media_type": "image/png", "url": "data:image/png;base64,AAAA"}
    cited = {"type": "url_citation", "url_citation": {"url": "https://a.example/", "title": "A"}}
    backend.say(
        tag("running"),
        tag("running", progress="10%"),
        tag("success", result="Drawn", attachments=[image]),
        "Here.",
        wire.chunk({"annotations": [cited]}, usage={"prompt_tokens": 7, "completion_tokens": 3}),
    )
    reply, _ = await client.talk(await launch(), {"text": "Plot", "watch": True}, "More")
    assert reply["live"] == ["10%"]
    assert reply["parts"] == [
        ("tool", "plot", {}, "ok", "Drawn"),
        ("file", image["url"]),
        ("text", "Here."),
        ("source-url", "https://a.example/"),
    ]
    assert reply["metadata"] == {"usage": {"inputTokens": 7, "outputTokens": 3}}
    assert "Drawn" in backend.messages[1]["content"]
