"""The completion that chat chunks add up to, for a client that does not stream."""

from collections import defaultdict
from typing import Any

from toolcards.jsontext import Json, index_of, member, objects, present, well_formed, without
from toolcards.protocols.openai_chat.chunks import NativeCalls

# Strings that a backend repeats in every delta, where all others continue the one before.
_REPEATED = frozenset({"role", "id", "type", "name", "format", "finish_reason"})


class _Pieces(list[str]):
    """A string that is still growing."""


class Completion:
    def __init__(self) -> None:
        self._top: Json = {}
        self._choices: defaultdict[int, Json] = defaultdict(dict)
        self._calls: defaultdict[int, NativeCalls] = defaultdict(NativeCalls)

    def add(self, chunk: Json) -> None:
        self._top.update(present(**without(chunk, "choices", "tool_card", "obfuscation")))
        for choice in objects(chunk.get("choices")):
            index, delta = index_of(choice), member(choice, "delta")
            for call in objects(delta.get("tool_calls")):
                self._calls[index].add(call)
            message = without(delta, "tool_calls")
            _merge(self._choices[index], {**without(choice, "delta"), "message": message})

    def whole(self, envelope: Json) -> Json:
        choices = list(map(self._choice, sorted(self._choices)))
        return {**envelope, **self._top, "object": "chat.completion", "choices": choices}

    def _choice(self, index: int) -> Json:
        choice = {"index": index, "finish_reason": None, **_settled(self._choices[index])}
        message = choice["message"] = {"role": "assistant", "content": "", **choice["message"]}
        if index in self._calls:
            message.update(
                tool_calls=self._calls[index].whole(), content=message["content"] or None
            )
        return choice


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
