"""Folding a stream of chat chunks into the completion that a non-streaming client expects."""

from collections import defaultdict
from typing import Any

from toolcards.jsontext import Json, member, objects, well_formed, without
from toolcards.protocols import sse
from toolcards.protocols.openai_chat.chunks import NativeCalls, index_of

# Strings that a backend repeats in every delta, where all others continue the one before.
_REPEATED = frozenset({"role", "id", "type", "name", "format", "finish_reason"})


class _Pieces(list[str]):
    """A string that is still growing."""


def assemble(stream: bytes, envelope: Json) -> Json:
    top: Json = {}
    choices: defaultdict[int, Json] = defaultdict(dict)
    calls: defaultdict[int, NativeCalls] = defaultdict(NativeCalls)
    for whole in sse.objects_in(stream):
        others = without(whole, "choices", "tool_card", "obfuscation")
        top.update((key, value) for key, value in others.items() if value is not None)
        for choice in objects(whole.get("choices")):
            index, delta = index_of(choice), member(choice, "delta")
            for call in objects(delta.get("tool_calls")):
                calls[index].add(call)
            message = without(delta, "tool_calls")
            _merge(choices[index], {**without(choice, "delta"), "message": message})
    finished = []
    for index in sorted(choices):
        choice = {"index": index, "finish_reason": None, **_settled(choices[index])}
        message = choice["message"] = {"role": "assistant", "content": "", **choice["message"]}
        if index in calls:
            message.update(tool_calls=calls[index].whole(), content=message["content"] or None)
        finished.append(choice)
    return {**envelope, **top, "object": "chat.completion", "choices": finished}


def _merge(into: Json, more: Json) -> None:
    for key, value in more.items():
        old = into.get(key)
        if key == "content" and old and value and (type(old) is list) != isinstance(value, list):
            into[key] = _parts(_settled(old))  # Mistral sends parts while it reasons, then text
            into[key] += _parts(value)
        elif isinstance(value, str) and key not in _REPEATED and (value or not old):
            into[key] = old = old if isinstance(old, _Pieces) else _Pieces()
            old.append(value)
        elif isinstance(value, dict):
            into[key] = old = old if isinstance(old, dict) else {}
            _merge(old, value)
        elif isinstance(value, list) and type(old) is list:
            old += value
        elif value is not None and (value != "" or not old):
            into[key] = value


def _parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _settled(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return well_formed("".join(value))
    if isinstance(value, dict):
        return {key: _settled(item) for key, item in value.items()}
    return value
