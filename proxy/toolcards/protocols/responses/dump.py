"""Steps as the input items of a response."""

from collections.abc import Container, Iterator

from toolcards.display import reports_failure
from toolcards.jsontext import Json, as_text, member, present, string
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Attachment,
    Call,
    Content,
    Opaque,
    Text,
    plain_text,
)
from toolcards.model.request import bad_request
from toolcards.protocols.responses import NAME
from toolcards.protocols.responses.items import FILES, call_id_of

_HERMES_CHARS = 65_536


def dump_items(steps: list[AnyMessage], deciding: Container[str] = ()) -> list[Json]:
    """System messages are left out, since they go as the instructions.

    The calls whose ids are in `deciding` go as the requests for approval that they came as.
    """
    blocks = (part.block for step in steps for part in step.parts if isinstance(part, Opaque))
    as_blocks = {call_id_of(block) for block in blocks if _goes_back(block, deciding)}
    items: list[Json] = []
    for step in steps:
        if isinstance(step, Answer):
            items += _answer(step, deciding, as_blocks)
        elif step.role not in SYSTEM_ROLES:
            items.append({"role": "user", "content": _content(step.parts)})
    return items


def dump_output(call: Call) -> Json:
    assert call.result
    content = call.result.content
    output = content if isinstance(content, str) else _content(content)
    if call.result.failed and isinstance(output, str) and not reports_failure("", {}, output):
        output = f"Error: {output}"  # this API has no flag for it
    caller = call.issued_fields(NAME).get("caller")
    return present(type="function_call_output", call_id=call.id, output=output, caller=caller)


def dump_call(call: Call) -> Json:
    spelled = {"name": call.name, "arguments": call.arguments or as_text(call.input)}
    return {"type": "function_call", "call_id": call.id, **spelled, **call.issued_fields(NAME)}


def in_short_parts(item: Json) -> Json:
    """Hermes cuts each text of a message without a word, and joins them with line ends."""
    content = item.get("content") if item.get("role") == "user" else None
    if isinstance(content, str) and len(content) > _HERMES_CHARS:
        content = [{"type": "input_text", "text": content}]
    if not isinstance(content, list):
        return item
    return {**item, "content": [short for part in content for short in _short_parts(part)]}


def _short_parts(part: Json) -> Iterator[Json]:
    text, start = string(part, "text"), 0
    while len(text) - start > _HERMES_CHARS:
        line_end = text.rfind("\n", start + 1, start + _HERMES_CHARS)
        end = line_end if line_end > 0 else start + _HERMES_CHARS
        yield {**part, "text": text[start:end]}
        start = end + (line_end > 0)
    yield {**part, "text": text[start:]} if start else part


def _goes_back(block: Json, deciding: Container[str]) -> bool:
    if block.get("type") == "mcp_approval_request":
        return string(block, "id") in deciding
    return block.get("type") in ("program", "program_output")


def _answer(step: Answer, deciding: Container[str], as_blocks: set[str]) -> Iterator[Json]:
    blocks = (part.block for part in step.parts if isinstance(part, Opaque))
    yield from (block for block in blocks if block.get("type") == "reasoning" and step.calls)
    text = ""
    for part in step.parts:
        if isinstance(part, Text):
            text += part.text
        elif isinstance(part, Opaque) and part.block.get("type") == "message":
            yield from _message(text, part.block.get("phase"))  # the block ends its message
            text = ""
        elif isinstance(part, Opaque) and _goes_back(part.block, deciding):
            yield from (*_message(text), part.block)
            text = ""
    yield from _message(text)
    calls = [
        call
        for call in step.calls
        if call.id not in as_blocks and (call.name, call.runner) != (FILES, "backend")
    ]
    yield from map(dump_call, calls)
    yield from map(dump_output, calls)


def _message(text: str, phase: str | None = None) -> Iterator[Json]:
    if text.strip():
        yield present(role="assistant", content=text.removeprefix("\n\n"), phase=phase)


def _content(parts: list[Content]) -> str | list[Json]:
    if not any(isinstance(part, Attachment) for part in parts):
        return "\n\n".join(map(plain_text, parts))
    return list(map(_part, parts))


def _part(part: Content) -> Json:
    if not isinstance(part, Attachment):
        return {"type": "input_text", "text": plain_text(part)}
    if part.kind == "audio":
        raise bad_request("This model's upstream speaks `responses`, which takes no audio.")
    if part.file_id:
        return {"type": f"input_{part.kind}", "file_id": part.file_id}
    if not part.url:
        raise bad_request(f"A Responses upstream needs this {part.kind}'s data or URL.")
    if part.kind == "image":
        detail = (member(part.original, "image_url") or part.original).get("detail") or "auto"
        return {"type": "input_image", "image_url": part.url, "detail": detail}
    if part.url.startswith(("http://", "https://")):
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": part.url}
