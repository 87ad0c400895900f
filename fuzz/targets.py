"""Each target turns bytes into an input, and checks what must hold for any input."""

import json

from tests.support import pure, wire
from tests.support.histories import check_any_history
from tests.support.invariants import FRAGMENTS, check_decoder, check_scanner
from toolcards.clients.registry import VIEWS


def _recorded(*names):
    data = b"".join((wire.DATA / f"recordings/backends/{name}.sse").read_bytes() for name in names)
    return [frame for frame in data.replace(b"\r", b"").split(b"\n\n") if b"data: " in frame]


_SSE_PIECES = [
    *(b"data:", b"data: ", b"event: e", b"id: 1", b": c", b"{}", b"[DONE]", b"x", b"\xff"),
    *(b"\n", b"\n\n", b"\r", b"\r\n", b"\r\n\r\n", b"\xef\xbb\xbf"),
    *(b"\ndata: a\r\n", b"data: {}\n\n", b"event: e\ndata: {}\n\n"),
]
_VALUES = [None, True, 0, -1, 1.5, "", "x", "\ud83c", [], [None], [{}], {}, {"type": "x"}]
_REPLIES = {
    "openai": [*wire.recording("slow")[:-2], wire.native_call("c", "f", "{}"), wire.STOP],
    "anthropic": wire.anthropic_reply(
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "text", "text": "A"},
        {"type": "server_tool_use", "id": "s", "name": "f", "input": {"a": 1}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
        {"type": "tool_use", "id": "t", "name": "g", "input": {"a": 1}},
    ),
    "responses": _recorded("hermes-responses"),
    "ag-ui": _recorded("pydantic-ai", "agno", "langgraph-ag-ui"),
    "langgraph": _recorded("langgraph"),
}


def _picker(data):
    choices = iter(data)
    return lambda options: options[next(choices, 0) % len(options)]


def sse(data):
    """A byte below 64 is that character, and any other is a piece of an event stream."""
    pieces = (bytes([b]) if b < 64 else _SSE_PIECES[b % len(_SSE_PIECES)] for b in data[4:])
    check_decoder(b"".join(pieces), data[:4])


def scanner(data):
    """A byte below 128 is that character, and any other is a fragment of markup."""
    text = "".join(chr(b) if b < 128 else FRAGMENTS[b % len(FRAGMENTS)] for b in data[5:])
    check_scanner(text, data[1:5], limit=(data[0] if data else 0) or 10_000)


def history(data):
    check_any_history(_picker(data))


def stream(data):
    """A reply with values of the wrong type and frames out of order ends, and raises nothing."""
    pick = _picker(data)
    api = pick(list(_REPLIES))
    line = pure.pipeline(pick(list(VIEWS)), api)
    written = b""
    for _ in range(len(data) // 4):
        head, _, rest = pick(_REPLIES[api]).partition(b"data: ")
        event = json.loads(rest.partition(b"\n")[0])
        written += line.feed(head + wire.frame(_damaged(event, pick)))
    written += line.finish() + line.closing
    assert line.end
    assert all(
        c.state != "running" for choice in line.choices.values() for c in choice.ledger.cards
    )
    written.decode()


def _damaged(value, pick):
    if not isinstance(value, dict | list) or not value:
        return pick(_VALUES)
    key = pick([None, *(value if isinstance(value, dict) else range(len(value)))])
    if key is not None:
        value[key] = pick(_VALUES) if pick([False, False, True]) else _damaged(value[key], pick)
    return value


TARGETS = {target.__name__: target for target in (sse, scanner, history, stream)}
