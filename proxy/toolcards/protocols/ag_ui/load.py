"""A run's input in. State and activity messages belong to the app, and are not passed on."""

from dataclasses import dataclass

from toolcards.jsontext import Json, member, string
from toolcards.model.cards import is_card_id
from toolcards.model.request import ChatRequest, Incoming, bad_request
from toolcards.protocols.transcript import (
    Transcript,
    file_part,
    function_tool,
    listed,
    required,
    text_part,
)

# The media type of an attachment that names none.
_MEDIA = {"image": "image/*", "audio": "audio/*", "video": "video/*", "document": "application/pdf"}


@dataclass
class Run(ChatRequest):
    thread_id: str = ""
    run_id: str = ""


def read_run(incoming: Incoming) -> Run:
    body, transcript = incoming.body, Transcript()
    messages = listed(body, "messages")
    if not messages:
        raise bad_request("`messages` must be a list with at least one message.")
    context = (
        f"{string(entry, 'description')}:\n{string(entry, 'value')}"
        for _, entry in listed(body, "context")
    )
    transcript.message("system", list(map(text_part, context)))
    for where, message in messages:
        _message(transcript, message, where)
    tools = [
        function_tool(
            required(tool, "name", where), string(tool, "description"), member(tool, "parameters")
        )
        for where, tool in listed(body, "tools")
    ]
    thread_id = string(body, "threadId")
    request = transcript.request(incoming, thread_id, tools, member(body, "forwardedProps"))
    return Run(**vars(request), thread_id=thread_id, run_id=string(body, "runId"))


def _message(transcript: Transcript, message: Json, where: str) -> None:
    match message.get("role"):
        case "user":
            transcript.message("user", _content(message, where))
        case "system" | "developer":
            transcript.message("system", _content(message, where))
        case "reasoning":
            transcript.reasoning(string(message, "content"))
        case "assistant":
            for part in _content(message, where):
                transcript.text(string(part, "text"))
            for place, call in listed(message, "toolCalls", where):
                function = member(call, "function")
                name = required(function, "name", f"{place}.function")
                transcript.call(required(call, "id", place), name, function.get("arguments") or {})
        case "tool":
            _result(transcript, message, where)
        case "activity":
            pass
        case _:
            raise bad_request(f"`{where}.role` is not one of AG-UI's roles.")


def _result(transcript: Transcript, message: Json, where: str) -> None:
    call_id, error = required(message, "toolCallId", where), string(message, "error")
    parts = _content(message, where)
    texts = [part["text"] for part in parts if part["type"] == "text"]
    text = "\n".join(dict.fromkeys(filter(None, ("\n".join(texts), error))))
    failed = bool(error) or member(message, "metadata").get("state") == "error"
    media = [part for part in parts if part["type"] != "text"]
    transcript.result(call_id, [text_part(text), *media] if media else text, failed=failed)
    if not is_card_id(call_id):
        transcript.end_reply()


def _content(message: Json, where: str) -> list[Json]:
    content = message.get("content")
    if isinstance(content, str):
        return [text_part(content)]
    return [_part(part, place) for place, part in listed(message, "content", where)]


def _part(part: Json, where: str) -> Json:
    kind = string(part, "type")
    if kind == "text":
        return text_part(string(part, "text"))
    if kind == "binary":  # every attachment before version 1.0 of the protocol
        form = "data" if part.get("data") else "url"
        source = {"type": form, "value": part.get(form), "mimeType": part.get("mimeType")}
    elif kind in _MEDIA:
        source = member(part, "source")
    else:
        raise bad_request(f"`{where}.type` is not one of AG-UI's content types.")
    value = required(source, "value", f"{where}.source")
    media_type = string(source, "mimeType") or _MEDIA.get(kind, "")
    if source.get("type") == "file":
        return {"type": "file", "file": {"file_id": value}}
    url = f"data:{media_type};base64,{value}" if source.get("type") == "data" else value
    name = string(part, "filename") or string(member(part, "metadata"), "filename")
    return file_part(url, media_type, name, where)
