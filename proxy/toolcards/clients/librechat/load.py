"""LibreChat's request, with every trace of the relay taken out."""

import re
from dataclasses import dataclass, replace

from toolcards.clients.librechat import calls
from toolcards.clients.librechat.results import without_call
from toolcards.clients.librechat.titles import asks_for_title
from toolcards.jsontext import Json, as_input, as_text, member, objects, string, without
from toolcards.model.cards import INTERRUPTED, is_card_id
from toolcards.model.request import Incoming, Request
from toolcards.protocols.fields import checked_messages
from toolcards.protocols.openai_chat import load as chat
from toolcards.protocols.openai_chat.load import text_of

_GENERIC_PREFIX = calls.GENERIC + calls.DELIMITER
# Engine 4 words the follow-up as a user message when it has no tools bound.
_RETOLD = "[Previous tool interaction]"
# A result that has images moves to a user message after the results, and leaves this behind.
_MOVED = "Tool response is included in the next message as a Human message"


@dataclass(kw_only=True)
class LibreChatRequest(Request):
    # The relay's name in LibreChat, or empty if the request does not offer it.
    server: str = ""
    # The relay's tools that LibreChat knows.
    offered: frozenset[str] = frozenset()
    # It only reports the relay's results, which the backend has had all along.
    follow_up: bool = False
    incoming: Incoming | None = None

    def with_messages(self, messages: list[Json]) -> "LibreChatRequest":
        """`messages` have no trace of the relay either."""
        assert self.incoming
        loaded = chat.load_request(self.incoming, {**self.body, "messages": messages})
        return replace(
            self, body=loaded.body, raw=None, messages=loaded.messages, repairs=loaded.repairs
        )


def load_request(incoming: Incoming) -> LibreChatRequest:
    body, sent = incoming.body, checked_messages(incoming.body)
    tools = objects(body.get("tools"))
    servers = _relay_servers(tools)
    if servers:
        body = _with_tools(body, [tool for tool in tools if _server(tool) not in servers])
    card_ids = {
        string(call, "id")
        for message in sent
        for call in objects(message.get("tool_calls"))
        if is_card_id(string(call, "id")) or _server(call) in servers
    }
    retold = _retold_calls([*servers, calls.SERVER])
    plain = _without_card_images(sent, card_ids)
    messages = [_cleaned(message, card_ids, retold) for message in plain]
    cleaned = {**body, "messages": messages} if servers or messages != sent else None
    request = LibreChatRequest(**vars(chat.load_request(incoming, cleaned, card_ids)))
    if servers:
        request.server = servers[0]
        names = (_name(tool).partition(calls.DELIMITER) for tool in tools)
        request.offered = frozenset(name for name, _, server in names if server == request.server)
        if calls.GENERIC not in request.offered:
            # An Agent has only some of them. LibreChat still runs any that the relay has listed.
            request.offered |= frozenset(calls.USUAL_NAMES)
    request.incoming = incoming
    request.whole_chat = True
    # A reply goes on under its own id after the results of the user's own tools.
    if plain[-1]["role"] == "tool":
        request.follows = request.message_id
    request.follow_up = _is_follow_up(plain, card_ids)
    request.task = not (request.stream or servers) and asks_for_title(sent)
    return request


def _name(tool: Json) -> str:
    return string(member(tool, "function"), "name")


def _server(tool: Json) -> str:
    return _name(tool).partition(calls.DELIMITER)[2]


def _relay_servers(tools: list[Json]) -> list[str]:
    """Another server may have a tool named `tool` too. Then the description tells them apart."""
    certain = [t for t in tools if member(t, "function").get("description") == calls.DESCRIPTION]
    generic = [tool for tool in tools if _name(tool).startswith(_GENERIC_PREFIX)]
    return list(dict.fromkeys(filter(None, map(_server, certain or generic))))


def _with_tools(body: Json, tools: list[Json]) -> Json:
    if tools:
        return {**body, "tools": tools}
    return without(body, "tools", "tool_choice", "parallel_tool_calls")


def _is_follow_up(messages: list[Json], card_ids: set[str]) -> bool:
    if messages[-1]["role"] == "user":
        text = text_of(messages[-1].get("content"))
        return text.startswith(_RETOLD) and calls.DELIMITER in text
    answered = []
    for message in reversed(messages):
        if message["role"] != "tool":
            break
        answered.append(string(message, "tool_call_id"))
    return bool(answered) and card_ids.issuperset(answered)


def _without_card_images(messages: list[Json], card_ids: set[str]) -> list[Json]:
    """Put the cards' moved results back. Those of the user's own tools stay where they are."""
    kept: list[Json] = []
    moved: list[int] = []
    for message in messages:
        content = message.get("content")
        if message["role"] == "tool":
            moved += [len(kept)] if text_of(content) == _MOVED else []
            kept.append(message)
            continue
        of_cards = [at for at in moved if string(kept[at], "tool_call_id") in card_ids]
        if of_cards and message["role"] == "user" and (groups := _results_in(objects(content))):
            results = dict(zip(moved, groups, strict=False))
            for at in of_cards:
                kept[at] = {**kept[at], "content": text_of(results.pop(at, None))}
            if rest := [part for group in results.values() for part in group]:
                kept.append({**message, "content": rest})
        else:
            kept.append(message)
        moved = []
    return kept


def _results_in(parts: list[Json]) -> list[list[Json]]:
    """Each moved result is its text and then its images."""
    groups: list[list[Json]] = []
    for part in parts:
        if not groups or (part.get("type") == "text" and groups[-1][-1].get("type") != "text"):
            groups.append([])
        groups[-1].append(part)
    return groups


def _retold_calls(servers: list[str]) -> re.Pattern[str]:
    """LibreChat appends a call to the reply's text once it no longer offers the call's tool."""
    suffix = f"{calls.DELIMITER}(?:{'|'.join(map(re.escape, servers))})"
    return re.compile(rf"(?:\A|\n)Tool: [\w.-]{{1,64}}{suffix}, .*?(?=\nTool: \S+, |\Z)", re.DOTALL)


def _cleaned(message: Json, card_ids: set[str], retold: re.Pattern[str]) -> Json:
    if message["role"] == "tool" and string(message, "tool_call_id") in card_ids:
        return _cleaned_result(message)
    if message["role"] != "assistant":
        return message
    message, content = dict(message), message.get("content")
    if string(message, "reasoning_content").isspace():
        del message["reasoning_content"]
    if isinstance(content, str):
        message["content"] = retold.sub("", content)
    elif content and objects(content) == content:
        message["content"] = [
            {**part, "text": retold.sub("", part["text"])} if string(part, "text") else part
            for part in content
        ]
    if made := objects(message.get("tool_calls")):
        message["tool_calls"] = [
            _cleaned_call(call) if string(call, "id") in card_ids else call for call in made
        ]
    return message


def _cleaned_call(call: Json) -> Json:
    sent = as_input(member(call, "function").get("arguments")) or {}
    name, arguments = calls.read_call(_name(call), sent)
    return {**call, "function": {"name": name, "arguments": as_text(arguments)}}


def _cleaned_result(message: Json) -> Json:
    # A call that was still running at Stop comes back with an empty result.
    text = text_of(message.get("content")) or INTERRUPTED
    result = {**without(message, "name"), "content": without_call(text.removeprefix(calls.FAILED))}
    return {**result, "is_error": True} if text.startswith(calls.FAILED) else result
