"""Steps as chat completions messages."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeGuard

from toolcards.display import reports_failure
from toolcards.jsontext import Json, as_text
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Attachment,
    Call,
    Change,
    Content,
    Message,
    Opaque,
    Result,
    Text,
)
from toolcards.model.request import bad_request
from toolcards.protocols.attachments import split_data_url
from toolcards.protocols.openai_chat import NAME

BRIDGE = "(No reply followed these results.)"
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def add_bridges(steps: list[AnyMessage], log: list[Change]) -> list[AnyMessage]:
    """Mistral refuses a user message straight after a tool message."""
    bridged: list[AnyMessage] = []
    for step in steps:
        previous = bridged[-1] if bridged else None
        is_prompt = isinstance(step, Message) and step.role == "user"
        if is_prompt and isinstance(previous, Answer) and previous.calls:
            log.append(Change("bridge", "Put an assistant message between a result and the user."))
            bridged.append(Answer([Text(BRIDGE)]))
        bridged.append(step)
    return bridged


def place_system(steps: list[AnyMessage], *, only_one: bool) -> list[AnyMessage]:
    """Chat templates refuse a system message after the start, so a later one becomes the user's."""
    leading = list(takewhile(_is_system, steps))
    rest = [
        replace(step, role="user") if _is_system(step) else step
        for step in steps[len(leading) :]
        if not _is_system(step) or step.parts
    ]
    prompts = [step for step in leading if _is_system(step) and step.parts]
    if prompts and (only_one or prompts[0].synthetic):
        prompts = [Message("system", [part for prompt in prompts for part in prompt.parts])]
    return [*prompts, *rest]


def _is_system(step: AnyMessage) -> TypeGuard[Message]:
    return isinstance(step, Message) and step.role in SYSTEM_ROLES


def move_media(steps: list[AnyMessage], log: list[Change]) -> list[AnyMessage]:
    """A tool message takes text alone, so the media of another protocol's results follows it."""
    moved: list[AnyMessage] = []
    for step in steps:
        moved.append(step)
        results = [call.result for call in step.calls] if isinstance(step, Answer) else []
        media: list[Content] = [part for result in results if result for part in _media(result)]
        if media:
            log.append(Change("converted", "Moved media from results into a user message."))
            moved.append(Message("user", media, synthetic=True))
    return moved


def _media(result: Result) -> list[Attachment]:
    parts = [] if isinstance(result.content, str) else result.content
    return [part for part in parts if isinstance(part, Attachment)]


def dump_messages(steps: list[AnyMessage], *, own: bool, all_reasoning: bool) -> list[Json]:
    """Steps are the client's `own` if it wrote them as chat messages.

    Reasoning goes back only beside calls, unless the model needs `all_reasoning`.
    """
    messages: list[Json] = []
    for step in steps:
        if isinstance(step, Message):
            built = step.original if own else None
            messages.append(built or {"role": step.role, "content": _content(step.parts, own)})
        else:
            messages.append(_assistant(step, own, all_reasoning))
            messages += (_tool_message(call, own) for call in step.calls)
    return messages


def _content(content: Sequence[Content], own: bool) -> str | list[Json]:
    """Text alone becomes a string, which every backend takes."""
    parts = [_part(part, own) for part in content]
    if all(part.keys() == {"type", "text"} for part in parts):
        return "\n\n".join(part["text"] for part in parts)
    return parts


def _part(part: Content, own: bool) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text, **(part.extra if own else {})}
    if isinstance(part, Opaque):
        return part.block if own else {"type": "text", "text": part.text or as_text(part.block)}
    return part.original if own else _attachment(part)


def _attachment(part: Attachment) -> Json:
    if part.file_id:
        return {"type": "file", "file": {"file_id": part.file_id}}
    if not part.url:
        raise bad_request(f"A chat completions upstream needs this {part.kind}'s data or URL.")
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": part.url}}
    audio = split_data_url(part.url) if part.kind == "audio" else None
    if audio and audio[0] in _AUDIO_FORMATS:
        spelled = {"data": audio[1], "format": _AUDIO_FORMATS[audio[0]]}
        return {"type": "input_audio", "input_audio": spelled}
    file = {"filename": part.name or "document.pdf", "file_data": part.url}
    return {"type": "file", "file": file}


def _assistant(step: Answer, own: bool, all_reasoning: bool) -> Json:
    calls, said = step.calls, [part for part in step.parts if not isinstance(part, Call)]
    content: Any = step.text or (None if calls and not (own and said) else "")
    if own and (len(said) > 1 or any(not isinstance(p, Text) or p.extra for p in said)):
        content = [_part(part, own) for part in said]
    message = {"role": "assistant", "content": content, **(step.extra if own else {})}
    if calls:
        message["tool_calls"] = [_tool_call(call, own) for call in calls]
    if calls or all_reasoning:
        message.update(step.restored)
        # If the store knows the message, it also knows the field that its reasoning came in.
        wanted = not step.restored if all_reasoning else step.own is None
        if step.reasoning and wanted and not own:
            message["reasoning_content"] = step.reasoning
    return message


def _tool_call(call: Call, own: bool) -> Json:
    extra = call.extra if own else call.issued_fields(NAME)
    if extra.get("type") not in ("function", None):
        return {"id": call.id, **extra}
    function = {"name": call.name, "arguments": call.arguments or as_text(call.input)}
    function.update(call.function_extra if own else {})
    return {"id": call.id, **extra, "type": "function", "function": function}


def _tool_message(call: Call, own: bool) -> Json:
    result = call.result
    assert result
    content: str | list[Json]
    if isinstance(result.content, str):
        content = result.content
    elif own:  # media that the client put in a result stays there, since some backends take it
        content = [_part(part, own) for part in result.content]
    else:
        content = _content([p for p in result.content if not isinstance(p, Attachment)], own)
        content = content or ("The result is attached below." if _media(result) else "")
    if result.failed and isinstance(content, str) and not reports_failure("", {}, content):
        content = f"Error: {content}"  # this API has no flag for it
    extra = dict(result.extra) if own else {}
    if "name" in extra:
        extra["name"] = call.name
    return {"role": "tool", "tool_call_id": call.id, "content": content, **extra}
