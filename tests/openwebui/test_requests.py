"""What becomes of Open WebUI's requests, over real sockets."""

import json

import pytest

from tests.openwebui.test_wire import RECORDED, items, reply
from tests.support import wire
from tests.support.backend import HANG
from toolcards.model.cards import INTERRUPTED

BASE = "/openwebui/v1"
IDS = {"X-OpenWebUI-Chat-Id": "chat-1", "X-OpenWebUI-User-Id": "user-1"}
TITLE, FIRST, FOLLOW_UPS, TAGS, NEXT = (
    request["body"] for request in json.loads((RECORDED / "requests.json").read_text())
)
WITH_CONTEXT = "### Task:\nRespond to the user query using the provided context"


def send(proxy, body, headers=IDS):
    return proxy.post(base=BASE, headers=headers, **{"stream": False, **body})


async def test_the_recorded_second_turn_is_restored_for_its_user_alone(proxy, backend):
    calls = "search_docs(query=tool cards)", "get_weather(city=Paris)", "run_shell(cmd=ls /nope)"
    starts = [wire.start(n, call) for n, call in enumerate(calls, 1)]
    ends = [wire.done(n, call, f"stored {n}") for n, call in enumerate(calls, 1)]
    last = "Half a sentence, and its other half. Final answer."
    backend.say("Let me check.", starts[0], "Still working.", *starts[1:], *ends[::-1], last)
    stream = await proxy.chat(base=BASE, headers=IDS, **FIRST)
    second = json.dumps(NEXT)
    for number, call in enumerate((item for item in items(stream) if "name" in item), 1):
        second = second.replace(f"call_20fc_{number}", call["call_id"])

    await send(proxy, json.loads(second))
    restored = f"Let me check.{ends[0]}Still working.{ends[1]}{ends[2]}{last}"
    assert backend.messages == [wire.user("slot"), wire.assistant(restored), wire.user("next")]
    assert backend.requests[-1].body["tools"] == NEXT["tools"]

    await send(proxy, json.loads(second), {**IDS, "X-OpenWebUI-User-Id": "user-2"})
    assert "stored" not in json.dumps(backend.messages)
    first, same, other = (seen.headers["x-session-id"] for seen in backend.requests)
    assert first == same != other


@pytest.mark.parametrize(
    ("body", "header"),
    [
        (TITLE, None),
        (FOLLOW_UPS, None),
        (TAGS, "{{TASK}}"),
        ({"messages": [{"role": "system", "content": "Be brief."}, *TITLE["messages"]]}, None),
        ({"messages": "A title template of my own"}, "title_generation"),
    ],
)
async def test_a_task_gets_plain_text_from_the_task_model(launch, backend, body, header):
    proxy = await launch(task_model="cheap")
    backend.say(wire.done(1, "think()", "ok"), '{"title": "Sums"}')
    response = await send(proxy, body, IDS | ({"X-OpenWebUI-Task": header} if header else {}))
    assert response.json()["choices"][0]["message"]["content"] == '{"title": "Sums"}'
    (seen,) = backend.requests
    assert seen.body["model"] == "cheap"
    assert "x-session-id" not in seen.headers


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ({"messages": "Hi"}, {}),
        ({"messages": WITH_CONTEXT}, {}),
        ({"messages": [wire.user([{"type": "text", "text": "Hi"}])]}, {}),
        ({**TITLE, "tools": FIRST["tools"]}, {}),
        ({"messages": [*TITLE["messages"], wire.assistant("Sums"), wire.user("Why?")]}, {}),
        (TITLE, {"X-OpenWebUI-Task": ""}),
    ],
)
async def test_a_turn_that_is_not_streamed_shows_its_calls(launch, backend, body, headers):
    proxy = await launch(task_model="cheap")
    backend.send(*wire.recording("single"))
    response = await send(proxy, body, IDS | headers)
    assert "```text\nadd(a=19, b=23)\n```" in response.json()["choices"][0]["message"]["content"]
    (seen,) = backend.requests
    assert seen.body["model"] != "cheap"
    assert seen.headers["x-session-id"].startswith("chat-1.")


async def test_temporary_chats_do_not_share_a_session(proxy, backend):
    await proxy.chat(base=BASE, headers={**IDS, "X-OpenWebUI-Chat-Id": "temporary:socket-1"})
    assert "x-session-id" not in backend.requests[0].headers


async def test_a_silent_upstream_ends_with_closed_cards(launch, backend):
    proxy = await launch(limits={"upstream_silence_seconds": 0.3})
    backend.say(wire.start(1, "sleep()"), HANG)
    stream = await proxy.chat(base=BASE)
    assert reply(stream) == [("sleep", "failed", INTERRUPTED)]
    assert (stream.error["code"], stream.done) == ("upstream_silent", True)


async def test_a_shutdown_ends_with_closed_cards(launch, backend):
    proxy = await launch(limits={"drain_seconds": 0.05})
    backend.say(wire.start(1, "sleep()"), HANG)
    async with proxy.open(base=BASE) as live:
        await live.until(items)
        proxy.stop()
        stream = await live.rest()
    assert reply(stream) == [("sleep", "failed", INTERRUPTED)]
    assert (stream.error["code"], stream.done) == ("shutting_down", True)
