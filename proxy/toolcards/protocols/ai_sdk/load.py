"""UI messages in. Data parts, sources and metadata belong to the app, and are not passed on."""

from toolcards.jsontext import Json, as_text, member, string
from toolcards.model.cards import REFUSED, is_card_id
from toolcards.model.messages import Content, Text
from toolcards.model.request import Incoming, Request, Tool, bad_request
from toolcards.protocols.ai_sdk import NAME
from toolcards.protocols.attachments import attachment
from toolcards.protocols.fields import listed, required
from toolcards.protocols.transcript import Transcript


def load_request(incoming: Incoming) -> Request:
    body, transcript = incoming.body, Transcript()
    transcript.message("system", [Text(string(body, "system"))])
    messages = listed(body, "messages")
    if not messages:
        raise bad_request("`messages` must be a list with the whole conversation.")
    for where, message in messages:
        role = message.get("role")
        if role not in ("system", "user", "assistant"):
            raise bad_request(f"`{where}.role` must be system, user or assistant.")
        if message.get("parts") is None:
            raise bad_request(f"`{where}` must be a UI message, with a list of `parts`.")
        if role == "assistant":
            _reply(transcript, message, where)
        else:
            transcript.message(role, _content(message, where))
    return transcript.request(NAME, incoming, string(body, "id"), _tools(body.get("tools")), body)


def _content(message: Json, where: str) -> list[Content]:
    content: list[Content] = []
    for place, part in listed(message, "parts", where):
        if part.get("type") == "file":
            url, media_type = required(part, "url", place), required(part, "mediaType", place)
            content.append(attachment(url, media_type, string(part, "filename"), place))
        elif part.get("type") == "text" and string(part, "text"):
            content.append(Text(part["text"]))
    return content


def _reply(transcript: Transcript, message: Json, where: str) -> None:
    """One UI message holds every reply of a tool loop, each as a step."""
    transcript.end_reply()
    for place, part in listed(message, "parts", where):
        match string(part, "type"):
            case "step-start":
                transcript.end_reply()
                transcript.resume(replied=True)
            case "text":
                transcript.text(string(part, "text"))
            case "reasoning":
                transcript.reasoning(string(part, "text"))
            case "steering-message":
                transcript.message("user", _content(part, place))
            case "dynamic-tool":
                _call(transcript, required(part, "toolName", place), part, place)
            case kind if kind.startswith("tool-"):
                _call(transcript, kind.removeprefix("tool-"), part, place)
    transcript.resume(replied=False)


def _call(transcript: Transcript, name: str, part: Json, where: str) -> None:
    call_id = required(part, "toolCallId", where)
    transcript.call(call_id, name, {} if part.get("input") is None else part["input"])
    approval = member(part, "approval")
    if is_card_id(call_id) and isinstance(approval.get("approved"), bool):
        transcript.decide(call_id, "yes" if approval["approved"] else "no")
    match part.get("state"):
        case "output-available" if not part.get("preliminary"):
            transcript.result(call_id, as_text(part.get("output", "")), failed=False)
        case "output-error":
            transcript.result(call_id, string(part, "errorText"), failed=True)
        case "output-denied":
            reason = string(approval, "reason")
            transcript.result(call_id, f"{REFUSED} {reason}".strip(), failed=True)


def _tools(tools: object) -> list[Tool]:
    """The SDK sends no tools, so an app adds them to the body, keyed by name as the SDK has it."""
    if not tools:
        return []
    if not isinstance(tools, dict) or not all(isinstance(tool, dict) for tool in tools.values()):
        raise bad_request("`tools` must map each name to its `description` and `inputSchema`.")
    return [
        Tool(
            name,
            string(tool, "description"),
            member(tool, "inputSchema") or member(tool, "parameters"),
        )
        for name, tool in tools.items()
    ]
