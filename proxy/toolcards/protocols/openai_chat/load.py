"""A chat completions request in."""

from collections.abc import Collection
from typing import Any

from toolcards.history.pairing import pair
from toolcards.jsontext import (
    Json,
    as_input,
    as_text,
    id_text,
    load_object,
    member,
    objects,
    string,
    without,
)
from toolcards.model.cards import is_card_id
from toolcards.model.messages import (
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
from toolcards.model.request import Incoming, Request, Settings, Tool
from toolcards.protocols.attachments import data_url
from toolcards.protocols.fields import checked_messages, model_in_body, wants_stream
from toolcards.protocols.openai_chat import NAME

NO_CALLS = Change("empty", "Removed `tool_calls` that held no call.")
_UNTRANSLATABLE = ("audio", "functions", "logprobs", "moderation", "web_search_options")


def load_request(
    incoming: Incoming, body: Json | None = None, card_ids: Collection[str] = ()
) -> Request:
    """A view that has rewritten the client's body passes the new one.

    `card_ids` are those of calls that the view knows to be cards, although they do not look it.
    """
    raw, body = (incoming.raw, incoming.body) if body is None else (None, body)
    repairs: list[Change] = []
    items = [_item(message, card_ids, repairs) for message in checked_messages(body)]
    return Request(
        protocol=NAME,
        body=body,
        raw=raw,
        model=model_in_body(incoming),
        stream=wants_stream(body),
        messages=pair(items, repairs),
        repairs=repairs,
        tools=list(map(_tool, objects(body.get("tools")))),
        settings=_settings(body),
        conversation=incoming.conversation(),
        message_id=incoming.message_id(),
        follows=incoming.message_id("x-parent-message-id"),
        previous=incoming.message_id("x-previous-reply-id"),
        user=incoming.user(string(body, "user") or string(member(body, "metadata"), "user_id")),
    )


def text_of(content: Any) -> str:
    """The text of a string, or of a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(string(part, "text") for part in objects(content))


def _settings(body: Json) -> Settings:
    most, choice = body.get("max_completion_tokens"), member(body, "tool_choice")
    allowed = member(choice, "allowed_tools")
    names = [string(member(tool, "function"), "name") for tool in objects(allowed.get("tools"))]
    return Settings(
        max_tokens=body.get("max_tokens") if most is None else most,
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop"),
        reasoning_effort=body.get("reasoning_effort") or member(body, "reasoning").get("effort"),
        schema=member(member(body, "response_format"), "json_schema").get("schema"),
        json_object=member(body, "response_format").get("type") == "json_object",
        tool_choice=string(body, "tool_choice") or string(allowed, "mode"),
        allowed_tools=names if allowed else None,
        required_tool=string(member(choice, "function"), "name"),
        parallel_calls=body.get("parallel_tool_calls") is not False,
        choices=1 if body.get("n") is None else body["n"],
        user=string(body, "user") or string(body, "safety_identifier"),
        needs_usage=not body.get("stream"),
        untranslatable=[key for key in _UNTRANSLATABLE if body.get(key) not in (None, False, [])],
        extra=without(body, "messages", "tools"),
    )


def _tool(tool: Json) -> Tool:
    if "function" not in tool:
        name = string(member(tool, "custom") or tool, "name")
        return Tool(name or string(tool, "type"), original=tool)
    function = member(tool, "function")
    name, description = string(function, "name"), string(function, "description")
    return Tool(
        name, description, member(function, "parameters"), tool, function.get("strict") is True
    )


def _content(content: Any) -> list[Content]:
    return [Text(content)] if isinstance(content, str) else list(map(_part, objects(content)))


def _part(part: Json) -> Content:
    match part.get("type"):
        case "text":
            return Text(string(part, "text"), without(part, "type", "text"))
        case "image_url":
            url = string(part, "image_url") or string(member(part, "image_url"), "url")
            return Attachment("image", url, original=part)
        case "file":
            file = member(part, "file")
            data, name = string(file, "file_data"), string(file, "filename")
            return Attachment("file", data, name, string(file, "file_id"), part)
        case "input_audio":
            audio = member(part, "input_audio")
            url = data_url(f"audio/{string(audio, 'format')}", string(audio, "data"))
            return Attachment("audio", url, original=part)
    return Opaque(part, string(part, "refusal"))


def _item(message: Json, card_ids: Collection[str], repairs: list[Change]) -> AnyMessage | Result:
    content = message.get("content")
    if message["role"] == "tool":
        return _result(message, repairs)
    if message["role"] != "assistant":
        return Message(message["role"], _content(content), original=message)
    calls = objects(message.get("tool_calls"))
    if message.get("tool_calls") is not None and (not calls or calls != message["tool_calls"]):
        repairs.append(NO_CALLS)
    if content is None and not (calls or message.get("function_call") or message.get("audio")):
        repairs.append(Change("empty", "Gave an assistant message the content that it must have."))
    return Answer(
        [*_content(content), *(_call(call, card_ids, repairs) for call in calls)],
        without(message, "role", "content", "tool_calls"),
        string(message, "reasoning_content") or string(message, "reasoning"),
    )


def _call(sent: Json, card_ids: Collection[str], repairs: list[Change]) -> Call:
    if not (isinstance(sent.get("id"), str) and sent.get("type")):
        repairs.append(Change("id", "Gave a call the id and type that it must have."))
    function = member(sent, "function")
    call = Call(id_text(sent, "id"), string(function, "name"), {})
    call.extra = without(sent, "id", "function")
    call.function_extra = without(function, "name", "arguments")
    if call.id in card_ids or is_card_id(call.id):
        call.runner = "backend"
    if (parsed := load_object(string(function, "arguments"))) is not None:
        call.input, call.arguments = parsed, function["arguments"]
    elif sent.get("type") in ("function", None):
        call.input = as_input(function.get("arguments")) or {}
        note = f"Made an object of the arguments of {call.id or call.name}."
        repairs.append(Change("arguments", note))
    return call


def _result(message: Json, repairs: list[Change]) -> Result:
    content = message.get("content")
    if content and objects(content) == content:
        content = _content(content)
    elif not isinstance(content, str):
        repairs.append(Change("empty", "Gave a tool message the text that it must have."))
        content = "" if content is None else as_text(content)
    if not isinstance(message.get("tool_call_id"), str):
        repairs.append(Change("id", "Gave a result an id that is text."))
    if "is_error" in message:
        repairs.append(Change("converted", "Took a result's error flag out of its tool message."))
    extra = without(message, "role", "content", "tool_call_id", "is_error")
    return Result(id_text(message, "tool_call_id"), content, message.get("is_error") is True, extra)
