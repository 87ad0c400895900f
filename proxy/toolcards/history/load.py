"""Either API's messages as turns, with each result attached to its call."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from itertools import groupby, pairwise

from toolcards.jsontext import Json, as_text, member, objects, string, without
from toolcards.model.cards import is_card_id
from toolcards.model.turns import Answer, Call, Change, Message, Opaque, Part, Result, Turn, Words
from toolcards.protocols.anthropic import blocks

_ID_KEYS = {"tool_use": "id", "tool_result": "tool_use_id"}


def load_chat(messages: list[Json], card_ids: Collection[str], log: list[Change]) -> list[Turn]:
    return _pair([_chat_item(message, card_ids, log) for message in messages], log)


def load_blocks(messages: list[Json], log: list[Change], *, server_blocks: bool) -> list[Turn]:
    """With `server_blocks`, calls that Anthropic ran stay blocks. Otherwise they become calls."""
    items = [item for message in messages for item in _block_items(message, server_blocks)]
    ids = (b.get(_ID_KEYS.get(string(b, "type"), ""), "") for b in _all_blocks(messages))
    if not all(isinstance(one, str) for one in ids):
        log.append(Change("id", "Gave a call or result an id that is text."))
    split = any(
        first["role"] == second["role"] == "user" and _has_result(second)
        for first, second in pairwise(messages)
    )
    if split:
        log.append(Change("misplaced_result", "Joined results that came in several messages."))
    return _pair(items, log)


def _all_blocks(messages: list[Json]) -> Iterator[Json]:
    return (block for message in messages for block in objects(message.get("content")))


def _has_result(message: Json) -> bool:
    return any(block.get("type") == "tool_result" for block in objects(message.get("content")))


def _id(holder: Json, key: str) -> str:
    return "" if holder.get(key) is None else as_text(holder[key])


def _text_parts(content: object) -> list[Part]:
    return [Words(content)] if isinstance(content, str) else []


def _part(part: Json) -> Part:
    if part.get("type") == "text":
        return Words(string(part, "text"), without(part, "type", "text"))
    return Opaque(part)


def _chat_item(message: Json, card_ids: Collection[str], log: list[Change]) -> Turn | Result:
    content = message.get("content")
    if message["role"] == "tool":
        if not isinstance(content, str) and not (content and objects(content) == content):
            log.append(Change("empty", "Gave a tool message the text that it must have."))
            content = "" if content is None else as_text(content)
        if not isinstance(message.get("tool_call_id"), str):
            log.append(Change("id", "Gave a result an id that is text."))
        extra = without(message, "role", "content", "tool_call_id", "is_error")
        if "is_error" in message:
            log.append(Change("converted", "Took a result's error flag out of its tool message."))
        failed = message.get("is_error") is True
        return Result(_id(message, "tool_call_id"), content, failed, extra)
    if message["role"] != "assistant":
        return Message(message["role"], content, without(message, "role", "content"))
    parts = _text_parts(content) + [_part(part) for part in objects(content)]
    calls = objects(message.get("tool_calls"))
    if message.get("tool_calls") is not None and (not calls or calls != message["tool_calls"]):
        log.append(Change("empty", "Removed `tool_calls` that held no call."))
    if content is None and not (calls or message.get("function_call") or message.get("audio")):
        log.append(Change("empty", "Gave an assistant message the content that it must have."))
    for call in calls:
        if not (isinstance(call.get("id"), str) and call.get("type")):
            log.append(Change("id", "Gave a call the id and type that it must have."))
        call_id, function = _id(call, "id"), member(call, "function")
        parts.append(
            Call(
                call_id,
                string(function, "name"),
                function.get("arguments"),
                extra=without(call, "id", "function"),
                backend=call_id in card_ids or is_card_id(call_id),
            )
        )
    return Answer(parts, without(message, "role", "content", "tool_calls"))


def _block_items(message: Json, server_blocks: bool) -> Iterator[Turn | Result]:
    content, extra = message.get("content"), without(message, "role", "content")
    if message["role"] == "assistant":
        yield Answer(_text_parts(content) + _assistant_blocks(content, server_blocks), extra)
    elif not _has_result(message):
        yield Message(message["role"], content, extra)
    else:
        for is_result, run in groupby(objects(content), lambda b: b.get("type") == "tool_result"):
            if is_result:
                yield from map(_block_result, run)
            else:
                yield Message(message["role"], list(run), extra)


def _assistant_blocks(content: object, server_blocks: bool) -> list[Part]:
    parts: list[Part] = []
    ran: dict[str, Call] = {}
    for block in objects(content):
        kind, call_id = block.get("type"), _id(block, "id")
        extra = without(block, "type", "id", "name", "input", "server_name")
        call = Call(call_id, string(block, "name"), block.get("input"), extra=extra)
        if kind == "tool_use":
            parts.append(call)
        elif kind in blocks.SERVER_CALLS and (is_card_id(call_id) or not server_blocks):
            call.backend = True
            parts.append(ran.setdefault(call_id, call))
        elif blocks.is_server_result(block) and (owner := ran.pop(_id(block, "tool_use_id"), None)):
            text = blocks.result_text(block.get("content"))
            extra = without(block, "type", "tool_use_id", "content", "is_error")
            owner.result = Result(owner.id, text, blocks.server_result_failed(block), extra)
        else:
            parts.append(_part(block))
    return parts


def _block_result(block: Json) -> Result:
    extra = without(block, "type", "tool_use_id", "content", "is_error")
    failed = block.get("is_error") is True
    return Result(_id(block, "tool_use_id"), block.get("content"), failed, extra)


def _pair(items: list[Turn | Result], log: list[Change]) -> list[Turn]:
    """Give each result to the latest message that still waits for its id."""
    turns: list[Turn] = []
    waiting: defaultdict[str, list[tuple[Answer, deque[Call]]]] = defaultdict(list)
    for item in items:
        if not isinstance(item, Result):
            turns.append(item)
            if isinstance(item, Answer):
                _wait_for_results(item, waiting)
        elif askers := waiting[item.call_id]:
            answer, calls = askers[-1]
            calls.popleft().result = item
            if not calls:
                askers.pop()
            if answer is not turns[-1]:
                log.append(Change("misplaced_result", f"Moved a result next to {item.call_id}."))
        else:
            log.append(Change("orphan_result", f"Made text of the result of {item.call_id}."))
            turns.append(_orphan(item))
    return turns


def _wait_for_results(
    answer: Answer, waiting: defaultdict[str, list[tuple[Answer, deque[Call]]]]
) -> None:
    for call in answer.calls:
        if call.result is None:
            askers = waiting[call.id]
            if not askers or askers[-1][0] is not answer:
                askers.append((answer, deque()))
            askers[-1][1].append(call)


def _orphan(result: Result) -> Message:
    lead = f"{'Error from' if result.failed else 'Result of'} an earlier tool call:\n"
    if parts := objects(result.content):
        return Message("user", [{"type": "text", "text": lead}, *parts], synthetic=True)
    return Message("user", lead + blocks.result_text(result.content), synthetic=True)
