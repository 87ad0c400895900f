"""The rules that model APIs enforce on tool history, written apart from the proxy."""

import json
import re

from tests.support import wire
from tests.support.backend import Head, saying

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def check_chat(messages, short_ids=False):
    used, waiting = set(), set()
    for previous, message in zip([{}, *messages], messages, strict=False):
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result without its call"
            assert isinstance(message["content"], str | list), "a result without content"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, "a call without its result"
        after_tool = (previous.get("role"), message["role"]) == ("tool", "user")
        assert not (short_ids and after_tool), "user after tool, which Mistral refuses"
        assert message.get("tool_calls") != [], "empty tool_calls"
        if message["role"] == "assistant" and not message.get("tool_calls"):
            assert message["content"] is not None, "no content"
        for call in message.get("tool_calls") or ():
            assert call["type"] == "function"
            assert re.fullmatch(r"[a-zA-Z0-9]{9}" if short_ids else r"(?s).{1,40}", call["id"])
            assert call["id"] not in used, "an id twice"
            assert NAME.fullmatch(call["function"]["name"])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            used.add(call["id"])
            waiting.add(call["id"])
    assert not waiting, "a call without its result"


def check_blocks(body):
    assert isinstance(body["max_tokens"], int)
    used, waiting = set(), []
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert message["role"] in ("user", "assistant")
        assert blocks, "an empty message"
        results = [block for block in blocks if block["type"] == "tool_result"]
        calls = [block for block in blocks if block["type"] == "tool_use"]
        assert sorted(r["tool_use_id"] for r in results) == sorted(waiting), "calls and results"
        assert blocks[: len(results)] == results, "results must lead"
        assert blocks[len(blocks) - len(calls) :] == calls, "calls must come last"
        for result in results:
            assert isinstance(result.get("content"), str | list | None)
            assert result.get("content") or not result.get("is_error"), "an empty error"
        inner = [b for r in results if isinstance(r.get("content"), list) for b in r["content"]]
        for block in blocks + inner:
            assert block["type"] != "text" or block["text"].strip(), "a blank text block"
            assert block["type"] != "thinking" or block["signature"], "unsigned thinking"
        for call in calls:
            assert re.fullmatch(r"[a-zA-Z0-9_-]+", call["id"])
            assert call["id"] not in used, "an id twice"
            assert re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", call["name"])
            assert isinstance(call["input"], dict)
            used.add(call["id"])
        waiting = [call["id"] for call in calls]
    assert not waiting, "a call without its result"
    if body.get("thinking", {}).get("type") == "enabled" and results:
        opening = _loop_opening(body["messages"])
        assert opening["type"] in ("thinking", "redacted_thinking"), "a loop without thinking"


def _loop_opening(messages):
    def is_prompt(message):
        return message["role"] == "user" and "'tool_result'" not in repr(message["content"])

    last = max((n for n, message in enumerate(messages) if is_prompt(message)), default=-1)
    return messages[last + 1]["content"][0]


def strictly(api, *replies):
    """A responder that gives these replies in turn, and a 400 for a history that breaks a rule.

    A reply is a list of text deltas, or for Anthropic of content blocks.
    """
    replies = list(replies)

    def respond(seen):
        try:
            check_chat(seen.body["messages"]) if api == "openai" else check_blocks(seen.body)
        except AssertionError as error:
            return [Head(400, "text/plain"), f"{error}: {seen.body}".encode()]
        reply = replies.pop(0) if replies else ["OK"]
        if api == "openai":
            return saying(*reply)
        blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in reply]
        stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
        return wire.anthropic_reply(*blocks, stop=stop)

    return respond
