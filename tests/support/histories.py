"""Mangled histories, and what must hold when they are rebuilt. `pick` chooses among options."""

import json

from tests.support import pure
from tests.support.strict import check_blocks, check_chat
from tests.support.wire import done, start
from toolcards.model.request import RequestError

IDS = ["a", "b", "", "has space", "x" * 50, "abcDEF123", None, 7, "call_tc_" + "1" * 24]
NAMES = ["f", "my.tool", "", "n" * 70, None]
ARGUMENTS = ["{}", '{"a": 0}', '{"a": ', "", "[1]", "null", None, {"a": False}, 3]
TEXTS = [
    *("Hello", "", " \n", None, "ends ", "\ud83c", [{"type": "text", "text": ""}], []),
    "A" + start(1, "f(a=1)") + "B" + done(1, "f(a=1)", "r") + "C",
    done(1, "g.h()", "") + " " + start(2, "k()"),
    '<tool>{"name":"w","id":"a","args":[1]}</tool>',
    "**🔧 1. f** · F\n\n```text\nf()\n```\n\n**❌ 1. f** failed\n\n",
]


def chat_message(pick):
    role = pick(["user", "assistant", "assistant", "tool", "tool", "system"])
    if role == "tool":
        return {"role": role, "tool_call_id": pick(IDS), "content": pick([*TEXTS, 0, {"k": 1}])}
    message = {"role": role, "content": pick(TEXTS)}
    if role == "assistant" and pick([True, True, False]):
        message["tool_calls"] = [
            {
                "id": pick(IDS),
                "type": pick(["function", "function", None]),
                "function": {"name": pick(NAMES), "arguments": pick(ARGUMENTS)},
            }
            for _ in range(pick([0, 1, 1, 2, 3]))
        ]
    return message


def block_message(pick):
    role = pick(["user", "assistant"])

    def block():
        text = {"type": "text", "text": pick([t for t in TEXTS if isinstance(t, str)])}
        call = {"id": pick(IDS), "name": pick(NAMES), "input": pick(ARGUMENTS)}
        result = {
            "tool_use_id": pick(IDS),
            "content": pick([*TEXTS, 0]),
            "is_error": pick([True, False]),
        }
        if role == "user":
            return pick([text, {"type": "tool_result", **result}])
        thinking = {"type": "thinking", "thinking": "t", "signature": pick(["s", ""])}
        server = [{"type": "mcp_tool_use", **call}, {"type": "mcp_tool_result", **result}]
        return pick([text, {"type": "tool_use", **call}, thinking, *server])

    return {"role": role, "content": [block() for _ in range(pick([0, 1, 2, 3]))]}


def rebuilt(messages, source="openai", settings=None, **upstream):
    body = {"model": "m", "stream": True, "messages": messages, **(settings or {})}
    return pure.outgoing(body, "cards" if source == "openai" else source, **upstream)


def check_any_history(pick):
    source, api = pick(["openai", "anthropic"]), pick(["openai", "anthropic"])
    make = chat_message if source == "openai" else block_message
    messages = [make(pick) for _ in range(pick(range(1, 8)))]
    upstream = {"api": api, "history": pick(["inline", "native", "off"])}
    upstream["short_ids"] = pick([False, True])
    settings = pick([{}, {"thinking": {"type": "enabled", "budget_tokens": 1024}}])
    before = json.dumps(messages)
    try:
        sent = rebuilt(messages, source, settings, **upstream).body
    except RequestError as error:
        assert "no message with any content" in error.message
        return
    assert json.dumps(messages) == before
    assert rebuilt(messages, source, settings, **upstream).body == sent
    body = json.loads(sent)
    if api == "openai":
        check_chat(body["messages"], upstream["short_ids"])
    else:
        check_blocks(body)
