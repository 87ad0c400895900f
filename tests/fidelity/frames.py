"""Frames and messages that several of these tests need."""

import json
import sqlite3
from contextlib import closing

from tests.support import wire
from tests.support.backend import Head

USE = {"type": "tool_use", "id": "toolu_1", "name": "get", "input": {"a": 1}}
CALLED = [("get", {"a": 1})]
CALL = wire.native_call("call_1", "get", '{"a":1}')


def words(text, **more):
    return {"type": "text", "text": text, **more}


def event(kind, **fields):
    return wire.frame({"type": kind, **fields}, kind)


def call_piece(name=None, arguments=None, **entry):
    function = {"name": name, "arguments": arguments}
    function = {key: value for key, value in function.items() if value is not None}
    return wire.chunk({"tool_calls": [{"index": 0, **entry, "function": function}]})


def block(index, start, *deltas, **stop):
    """The frames of one content block."""
    return [
        event("content_block_start", index=index, content_block=start),
        *(event("content_block_delta", index=index, delta=delta) for delta in deltas),
        event("content_block_stop", index=index, **stop),
    ]


def input_piece(text):
    return {"type": "input_json_delta", "partial_json": text}


def message(*frames, stop="end_turn"):
    """A Messages stream around these frames."""
    opening, *ending = wire.anthropic_reply(stop=stop)
    return [opening, *frames, *ending]


def document(value, status=200, headers=None):
    return [Head(status, "application/json", headers or {}), json.dumps(value).encode()]


def loop(call_id="call_1", name="get", text=None, prompt="Hi"):
    """A conversation that ends in the result of one call."""
    function = {"name": name, "arguments": '{"a":1}'}
    call = {"id": call_id, "type": "function", "function": function}
    result = {"role": "tool", "tool_call_id": call_id, "content": "r"}
    return [wire.user(prompt), wire.assistant(text, tool_calls=[call]), result]


def stored(proxy, query):
    with closing(sqlite3.connect(proxy.store)) as database:
        return database.execute(query).fetchall()
