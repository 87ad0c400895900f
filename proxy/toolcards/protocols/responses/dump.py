"""Steps as the input items of a response."""

from collections.abc import Iterator

from toolcards.display import reports_failure
from toolcards.jsontext import Json, as_text, member
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Attachment,
    Call,
    Content,
    Opaque,
    plain_text,
)
from toolcards.model.request import bad_request


def dump_items(steps: list[AnyMessage]) -> list[Json]:
    """System messages are left out, since they go as the instructions."""
    items: list[Json] = []
    for step in steps:
        if isinstance(step, Answer):
            items += _answer(step)
        elif step.role not in SYSTEM_ROLES:
            items.append({"role": "user", "content": _content(step.parts)})
    return items


def dump_output(call: Call) -> Json:
    assert call.result
    content = call.result.content
    output = content if isinstance(content, str) else _content(content)
    if call.result.failed and isinstance(output, str) and not reports_failure("", {}, output):
        output = f"Error: {output}"  # this API has no flag for it
    return {"type": "function_call_output", "call_id": call.id, "output": output}


def _answer(step: Answer) -> Iterator[Json]:
    blocks = (part.block for part in step.parts if isinstance(part, Opaque))
    yield from (block for block in blocks if "encrypted_content" in block and step.calls)
    if step.text.strip():
        yield {"role": "assistant", "content": step.text}
    for call in step.calls:
        arguments = call.arguments or as_text(call.input)
        yield {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": arguments,
        }
    yield from map(dump_output, step.calls)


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
        detail = member(part.original, "image_url").get("detail") or "auto"
        return {"type": "input_image", "image_url": part.url, "detail": detail}
    if part.url.startswith(("http://", "https://")):
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": part.url}
