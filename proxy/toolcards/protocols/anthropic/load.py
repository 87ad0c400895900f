"""A Messages request in."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from toolcards.history.pairing import as_message, pair
from toolcards.jsontext import Json, as_input, id_text, member, objects, string, without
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
    Part,
    Result,
    Text,
)
from toolcards.model.request import Incoming, Request, Settings, Tool
from toolcards.protocols.anthropic import NAME, blocks
from toolcards.protocols.attachments import data_url
from toolcards.protocols.fields import checked_messages, model_in_body, wants_stream

_ID_KEYS = {"tool_use": "id", "tool_result": "tool_use_id"}
_UNTRANSLATABLE = ("mcp_servers", "container", "thread", "resumption", "compaction")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


def load_request(incoming: Incoming) -> Request:
    body = incoming.body
    messages, repairs = checked_messages(body), list[Change]()
    later = _later_results(messages)
    items = [item for message in messages for item in _items(message, later, repairs)]
    _note_faults(messages, later, repairs)
    if system := body.get("system"):
        items.insert(0, Message("system", _content(system), synthetic=True))
    settings = _settings(body)
    return Request(
        protocol=NAME,
        body=body,
        raw=incoming.raw,
        model=model_in_body(incoming),
        stream=wants_stream(body),
        messages=pair(items, repairs, joins_answers=True),
        repairs=repairs,
        keeps_blocks=True,
        tools=list(map(_tool, objects(body.get("tools")))),
        settings=settings,
        conversation=incoming.conversation(),
        user=incoming.user(string(body, "user") or settings.user),
    )


def _settings(body: Json) -> Settings:
    choice = member(body, "tool_choice")
    return Settings(
        max_tokens=body.get("max_tokens"),
        temperature=body.get("temperature"),
        top_p=body.get("top_p"),
        stop=body.get("stop_sequences"),
        reasoning_effort=member(body, "output_config").get("effort"),
        schema=(
            member(member(body, "output_config"), "format") or member(body, "output_format")
        ).get("schema"),
        tool_choice=_TOOL_CHOICES.get(string(choice, "type"), ""),
        required_tool=string(choice, "name"),
        parallel_calls=not choice.get("disable_parallel_tool_use"),
        user=string(member(body, "metadata"), "user_id"),
        needs_usage=True,
        untranslatable=[key for key in _UNTRANSLATABLE if body.get(key)],
        extra=without(body, "messages", "system", "tools"),
    )


def _tool(tool: Json) -> Tool:
    schema = member(tool, "input_schema") if "input_schema" in tool else None
    name = string(tool, "name") or string(tool, "type")
    return Tool(name, string(tool, "description"), schema, tool, tool.get("strict") is True)


def _later_results(messages: list[Json]) -> set[int]:
    """The identities of the results that follow one with the status `running` for their call."""
    running: set[str] = set()
    later: set[int] = set()
    for block in (block for message in messages for block in _results(message)):
        call_id = id_text(block, "tool_use_id")
        if call_id in running:
            later.add(id(block))
        (running.add if block.get("status") == "running" else running.discard)(call_id)
    return later


def _note_faults(messages: list[Json], later: set[int], repairs: list[Change]) -> None:
    every_block = (block for message in messages for block in objects(message.get("content")))
    ids = (block.get(_ID_KEYS.get(string(block, "type"), ""), "") for block in every_block)
    if not all(isinstance(one, str) for one in ids):
        repairs.append(Change("id", "Gave a call or result an id that is text."))
    split = any(
        first["role"] == second["role"] == "user" and id(block) not in later
        for first, second in pairwise(messages)
        for block in _results(second)
    )
    if split:
        repairs.append(Change("misplaced_result", "Joined results that came in several messages."))


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def _results(message: Json) -> list[Json]:
    return list(filter(_is_result, objects(message.get("content"))))


def _items(message: Json, later: set[int], repairs: list[Change]) -> Iterator[AnyMessage | Result]:
    content, extra = message.get("content"), without(message, "role", "content")
    if message["role"] == "assistant":
        thinking = "".join(string(block, "thinking") for block in objects(content))
        yield Answer(_answer_parts(content, repairs), extra, thinking)
    elif not _results(message):
        yield Message(message["role"], _content(content), extra)
    else:
        for are_results, run in groupby(objects(content), _is_result):
            if are_results:
                results = list(run)
                yield from (_result(one, repairs) for one in results if id(one) not in later)
                yield from (_later_result(one) for one in results if id(one) in later)
            else:
                yield Message(message["role"], _content(list(run)), extra)


def _content(content: Any) -> list[Content]:
    return [Text(content)] if isinstance(content, str) else list(map(_part, objects(content)))


def _part(block: Json) -> Content:
    kind, source = block.get("type"), member(block, "source")
    if kind == "text":
        return Text(string(block, "text"), without(block, "type", "text"))
    if kind not in ("image", "document"):
        return blocks.opaque(block)
    if source.get("type") in ("text", "content"):
        inner = Message("user", _content(source.get("content")))
        return Opaque(block, string(source, "data") or inner.text)
    url = string(source, "url")
    if source.get("type") == "base64":
        url = data_url(string(source, "media_type"), string(source, "data"))
    return Attachment(
        "image" if kind == "image" else "file", url, string(block, "title"), "", block
    )


def _answer_parts(content: Any, repairs: list[Change]) -> list[Part]:
    """A card becomes a call. Any other call that a server ran stays blocks, which name the call."""
    parts: list[Part] = [Text(content)] if isinstance(content, str) else []
    running: dict[str, Call] = {}
    for block in objects(content):
        part = _part(block)
        if block.get("type") == "tool_use":
            if not isinstance(block.get("input"), dict):
                note = f"Made an object of the arguments of {id_text(block, 'id')}."
                repairs.append(Change("arguments", note))
            parts.append(_call(block))
        elif not isinstance(part, Opaque) or part.call_id is None:
            parts.append(part)
        elif not part.is_result:
            part.call = running.setdefault(part.call_id, _call(block))
            part.call.runner = "backend"
            parts.append(part.call if is_card_id(part.call_id) else part)
        else:
            part.call = running.pop(part.call_id, None)
            if part.call:
                text, failed = blocks.result_text(block.get("content")), blocks.server_result_failed
                part.call.result = Result(part.call_id, text, failed(block), _result_extra(block))
            if not (part.call and is_card_id(part.call_id)):
                parts.append(part)
    return parts


def _call(block: Json) -> Call:
    extra = without(block, "type", "id", "name", "input", "server_name")
    arguments = as_input(block.get("input")) or {}
    return Call(id_text(block, "id"), string(block, "name"), arguments, extra=extra)


def _result(block: Json, repairs: list[Change]) -> Result:
    call_id, sent = id_text(block, "tool_use_id"), block.get("content")
    if not isinstance(sent, str | list | None):
        repairs.append(Change("converted", f"Made text of the result of {call_id}."))
    content = _content(sent) if isinstance(sent, list) else blocks.result_text(sent)
    failed = block.get("is_error") is True or block.get("status") == "failed"
    return Result(call_id, content, failed, _result_extra(block))


def _later_result(block: Json) -> Message:
    """It stays where it is. Other protocols take one result for a call, so they get its text."""
    return Message("user", [Opaque(block, as_message(_result(block, [])).text)], synthetic=True)


def _result_extra(block: Json) -> Json:
    return without(block, "type", "tool_use_id", "content", "is_error")
