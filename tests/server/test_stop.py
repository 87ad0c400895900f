"""A call that is stopped or cut is no success in any view, and keeps its output."""

import json

import pytest

from tests.fidelity.views import WAYS, Way, request_for
from tests.openwebui.agent import call
from tests.support import pure, wire
from tests.support.backend import CUT, HANG
from tests.support.proxy import until
from tests.support.stores import rows
from toolcards.model.cards import INTERRUPTED, OUTPUT_SO_FAR, UNKNOWN_OUTCOME
from toolcards.model.events import CallUpdate
from toolcards.store import schema

PRINTING = [
    wire.ROLE,
    "Building.",
    call("1", "make", "running", args={"target": "all"}),
    call("1", "make", "running", progress="3 of 9 built"),
]
UNPROVEN = CallUpdate(dialect="x", state="success", name="ls", result="a", outcome_known=False)
OUTCOME = f"{INTERRUPTED}{OUTPUT_SO_FAR}3 of 9 built"
# What each view writes for an interrupted call. LibreChat's result goes by the relay.
INTERRUPTED_AS = {
    "cards": '"state":"interrupted"',
    "markdown": "**⏹️ 1. make** interrupted",
    "tags": "(interrupted)",
    "openwebui": '"status":"failed"',
    "openwebui-legacy": "(interrupted)",
    "anthropic": '"is_error":true',
    "ai-sdk": '"type":"tool-output-error"',
    "ag-ui": '"state":"interrupted"',
}


@pytest.mark.parametrize("way", [way for way in WAYS if way.stream], ids=repr)
async def test_stop(proxy, backend, way):
    backend.send(*PRINTING, "Still at it.", HANG)
    path, body = request_for(way, [wire.user("Build")])
    async with proxy.http.stream("POST", path, json=body) as response:
        async for line in response.aiter_lines():
            if "Still at it." in line:
                break
    await backend.requests[0].ended.wait()
    await until(lambda: [r for r in rows(proxy.store, schema.replies) if r["state"] != "open"])
    (card,) = rows(proxy.store, schema.cards)
    assert wire.pick(card, "state", "progress") == ("interrupted", "3 of 9 built")


@pytest.mark.parametrize("view", INTERRUPTED_AS)
async def test_a_cut(proxy, backend, view):
    backend.send(*PRINTING, CUT)
    way = Way(view.removesuffix("-legacy"), True)
    path, body = request_for(way, [wire.user("Build")])
    response = await proxy.http.post(path.replace(way.view, view), json=body)
    frames = response.text.split("\n\n")
    at = next(at for at, frame in enumerate(frames) if INTERRUPTED_AS[view] in frame)
    assert "3 of 9 built" in "".join(frames[at:])
    assert "closed the connection" in "".join(frames[at:])


@pytest.mark.parametrize("view", ["markdown", "tags", "openwebui-legacy"])
def test_an_interrupted_call_is_read_back_as_one_without_the_store(view):
    text = pure.run(PRINTING, view=view).text
    messages = [wire.user("Build"), wire.assistant(text), wire.user("So?")]
    sent = pure.outgoing({"model": "m", "messages": messages}, view, api="anthropic")
    (result, *_) = json.loads(sent.body)["messages"][2]["content"]
    assert wire.pick(result, "is_error", "content") == (True, OUTCOME)


@pytest.mark.parametrize("view", ["ai-sdk", "anthropic", "tags"])
def test_a_view_without_a_neutral_mark_says_that_an_outcome_is_unknown(view):
    line = pure.pipeline(view)
    events = line.pipeline.feed([UNPROVEN])
    assert UNKNOWN_OUTCOME.encode() in b"".join(map(line.encoder.encode, events))
