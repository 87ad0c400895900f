"""A run's input in. State and activity messages belong to the app, and are not passed on."""

from typing import cast, get_args

from toolcards.jsontext import Json, member, string
from toolcards.model.cards import Decision, is_card_id
from toolcards.model.messages import Attachment, Content, Text
from toolcards.model.request import Incoming, Request, Tool, bad_request
from toolcards.protocols.ag_ui import NAME
from toolcards.protocols.attachments import attachment, data_url
from toolcards.protocols.fields import listed, required
from toolcards.protocols.transcript import Transcript

# The media type of an attachment that names none.
_MEDIA = {"image": "image/*", "audio": "audio/*", "video": "video/*", "document": "application/pdf"}


def load_request(incoming: Incoming) -> Request:
    body, transcript = incoming.body, Transcript()
    messages = listed(body, "messages")
    if not messages:
        raise bad_request("`messages` must be a list with at least one message.")
    context = (
        f"{string(entry, 'description')}:\n{string(entry, 'value')}"
        for _, entry in listed(body, "context")
    )
    transcript.message("system", [Text(entry) for entry in context])
    # The reply that resumed a turn. The client puts its results beside their calls, ahead of it.
    resuming = ""
    for where, message in messages:
        reply = string(message, "id").rpartition("_")[0]
        decision = member(message, "metadata").get("decision")
        if message.get("role") == "tool" and decision in get_args(Decision):
            transcript.decide(string(message, "toolCallId"), cast(Decision, decision))
            resuming = reply
        elif message.get("role") == "user" or (reply == resuming and message.get("role") != "tool"):
            transcript.resume(replied=True)
        _message(transcript, message, where)
    transcript.resume(replied=True)
    if messages[-1][1].get("role") != "user":
        for card_id, answer in resumed_calls(body).items():
            transcript.decide(card_id, answer)
        transcript.resume(replied=False)
    tools = [
        Tool(required(tool, "name", where), string(tool, "description"), member(tool, "parameters"))
        for where, tool in listed(body, "tools")
    ]
    thread_id, settings = string(body, "threadId"), member(body, "forwardedProps")
    request = transcript.request(NAME, incoming, thread_id, tools, settings)
    request.settings.needs_usage = True
    return request


def resumed_calls(body: Json) -> dict[str, Decision]:
    """The answers in `resume`, by card id."""
    decisions: dict[str, Decision] = {}
    for where, entry in listed(body, "resume"):
        payload, card_id = member(entry, "payload"), string(entry, "interruptId")
        if "editedArgs" in payload:
            raise bad_request(f"`{where}.payload.editedArgs` cannot be passed on. Refuse the call.")
        if entry.get("status") != "resolved" or payload.get("approved") is not True:
            decisions[card_id] = "no"
        else:
            decisions[card_id] = "always" if payload.get("always") is True else "yes"
    return {card_id: answer for card_id, answer in decisions.items() if is_card_id(card_id)}


def _message(transcript: Transcript, message: Json, where: str) -> None:
    match message.get("role"):
        case "user":
            transcript.message("user", _content(message, where))
        case "system" | "developer":
            transcript.message("system", _content(message, where))
        case "reasoning":
            transcript.reasoning(string(message, "content"))
        case "assistant":
            parts = _content(message, where)
            transcript.text("".join(part.text for part in parts if isinstance(part, Text)))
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
    texts = [part.text for part in parts if isinstance(part, Text)]
    text = "\n".join(dict.fromkeys(filter(None, ("\n".join(texts), error))))
    failed = bool(error) or member(message, "metadata").get("state") == "error"
    media = [part for part in parts if not isinstance(part, Text)]
    transcript.result(call_id, [Text(text), *media] if media else text, failed=failed)
    if not is_card_id(call_id):
        transcript.end_reply()


def _content(message: Json, where: str) -> list[Content]:
    content = message.get("content")
    if isinstance(content, str):
        return [Text(content)]
    return [_part(part, place) for place, part in listed(message, "content", where)]


def _part(part: Json, where: str) -> Content:
    kind = string(part, "type")
    if kind == "text":
        return Text(string(part, "text"))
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
        return Attachment("file", file_id=value)
    url = data_url(media_type, value) if source.get("type") == "data" else value
    name = string(part, "filename") or string(member(part, "metadata"), "filename")
    return attachment(url, media_type, name, where)
