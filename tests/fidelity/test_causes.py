"""The stored error of a reply, which the viewer shows, names the cause."""

import json

import pytest

from tests.support import pure, wire
from tests.support.backend import Head
from tests.support.stores import rows
from toolcards.model.events import Usage
from toolcards.protocols.causes import shortened
from toolcards.store import schema

FRAME = '  File "/app/agent.py", line 7, in run\n    step()\n'
TRACEBACK = f"Traceback (most recent call last):\n{FRAME * 200}KeyError: 'city'"
MISSING = {"type": "missing", "loc": ["body", "messages", 0, "id"], "msg": "Field required"}


def as_json(status, value):
    return [Head(status, "application/json"), json.dumps(value).encode()]


@pytest.mark.parametrize("api", ["openai", "anthropic", "responses"])
async def test_the_cause_is_stored(launch, backend, api):
    proxy = await launch({"api": api})
    cases = [
        ([Head(500, "text/plain"), TRACEBACK.encode()], "KeyError: 'city'"),
        (as_json(500, {"detail": TRACEBACK}), "KeyError: 'city'\"}"),
        ([wire.frame({"error": {"message": TRACEBACK}}, "error")], "KeyError: 'city'"),
        (
            as_json(422, {"detail": [{**MISSING, "input": "x" * 5000}]}),
            "answered 422: messages.0.id: Field required",
        ),
        (as_json(422, [MISSING]), "answered 422: messages.0.id: Field required"),
        (as_json(200, {"status": "queued"}), 'not a reply: {"status":"queued"}'),
        (as_json(200, ["queued"]), 'not a reply: ["queued"]'),
        ([b"data: Internal error\n\n"], "not a JSON object: Internal error"),
    ]
    for script, ending in cases:
        backend.send(*script)
        response = await proxy.post()
        assert rows(proxy.store, schema.replies)[-1]["error"].endswith(ending)
        if isinstance(script[0], Head) and script[0].status != 200:
            assert response.content == script[1]


def test_shortening_leaves_no_part_of_a_key():
    key = "sk-Q1w2e3r4t5y6u7i8"
    for shift in range(len(key) + 1):
        words = shortened(f"{'.' * shift} {f'{key} ' * 200}").split()
        assert {word for word in words if word.strip(".")} == {key, "[…]"}


def test_the_counts_of_a_chat_stream_that_is_cut_are_partial():
    decoder = pure.pipeline().decoder
    decoder.feed(wire.chunk({"content": "A"}, usage={"prompt_tokens": 7, "completion_tokens": 1}))
    assert [one.complete for one in decoder.finish() if isinstance(one, Usage)] == [False]
