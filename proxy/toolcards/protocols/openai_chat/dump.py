"""Steps as chat completions messages."""

from typing import Any

from toolcards.display import reports_failure
from toolcards.jsontext import Json, as_text, objects, string
from toolcards.model.cards import CLIENT
from toolcards.model.turns import Answer, Call, Change, Message, Opaque, Result, Turn, Words
from toolcards.protocols.anthropic import blocks

BRIDGE = "(No reply followed these results.)"


def dump_chat(steps: list[Turn], log: list[Change], *, foreign: bool, own: bool) -> list[Json]:
    """`foreign` steps came from Anthropic's API, whose fields have no place here.

    Steps are the client's `own` if it wrote them as chat messages itself. Media that it put in a
    result stays there, since some backends take it.
    """
    messages: list[Json] = []
    for step in steps:
        if isinstance(step, Message):
            _add(messages, _message(step, foreign), log)
            continue
        messages.append(_assistant(step, foreign))
        media: list[Json] = []
        for call in step.calls:
            assert call.result
            messages.append(_tool_message(call, call.result, foreign))
            if not own:
                media += _take_media(messages[-1])
        if media:
            log.append(Change("converted", "Moved media from results into a user message."))
            _add(messages, {"role": "user", "content": media}, log)
    return messages


def _take_media(message: Json) -> list[Json]:
    media = [part for part in objects(message["content"]) if part.get("type") != "text"]
    if media:
        message["content"] = blocks.text_of(message["content"]) or "The result is attached below."
    return media


def _add(messages: list[Json], message: Json, log: list[Change]) -> None:
    if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
        log.append(Change("bridge", "Put an assistant message between a result and the user."))
        messages.append({"role": "assistant", "content": BRIDGE})
    messages.append(message)


def _message(message: Message, foreign: bool) -> Json:
    if not foreign:
        return {"role": message.role, "content": message.content, **message.extra}
    return {"role": message.role, "content": parts_of(message.content)}


def parts_of(content: Any) -> Any:
    """Anthropic content as chat content. Text alone becomes a string, which every backend takes."""
    if not isinstance(content, list):
        return content
    parts = [blocks.as_part(block) for block in objects(content)]
    if all(part["type"] == "text" for part in parts):
        return "\n\n".join(part["text"] for part in parts)
    return parts


def _assistant(step: Answer, foreign: bool) -> Json:
    calls = step.calls
    # Stored blocks are Anthropic's. Any others came from the client.
    sent = [
        part
        for part in step.parts
        if isinstance(part, Words) or (isinstance(part, Opaque) and part.context is None)
    ]
    content: Any = step.text or (None if calls else "")
    if not foreign and (len(sent) > 1 or any(isinstance(p, Opaque) or p.extra for p in sent)):
        content = [p.block if isinstance(p, Opaque) else _text_part(p) for p in sent]
    message = {"role": "assistant", "content": content, **({} if foreign else step.extra)}
    if calls:
        message["tool_calls"] = [_tool_call(call, foreign) for call in calls]
        thinking = "".join(string(p.block, "thinking") for p in sent if isinstance(p, Opaque))
        if foreign and thinking:
            message["reasoning_content"] = thinking
    return message


def _text_part(words: Words) -> Json:
    return {"type": "text", "text": words.text, **words.extra}


def _tool_call(call: Call, foreign: bool) -> Json:
    extra = call.extra
    if foreign:
        extra = call.card.extra if call.card and call.card.dialect == CLIENT else {}
    if extra.get("type") not in ("function", None):
        return {"id": call.id, **extra}
    function = {"name": call.name, "arguments": as_text(call.arguments)}
    return {"id": call.id, **extra, "type": "function", "function": function}


def _tool_message(call: Call, result: Result, foreign: bool) -> Json:
    content = (parts_of(result.content) or "") if foreign else result.content
    if result.failed and isinstance(content, str) and not reports_failure("", {}, content):
        content = f"Error: {content}"  # this API has no flag for it
    extra = {} if foreign else dict(result.extra)
    if "name" in extra:
        extra["name"] = call.name
    return {"role": "tool", "tool_call_id": call.id, "content": content, **extra}
