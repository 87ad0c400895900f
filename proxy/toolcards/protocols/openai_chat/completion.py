"""The completion that chat chunks add up to, for a client that does not stream."""

from collections import defaultdict
from typing import Any

from toolcards.jsontext import Json, index_of, member, objects, present, well_formed, without
from toolcards.protocols.openai_chat.calls import NativeCalls
from toolcards.protocols.openai_chat.deltas import REASONING_LISTS, add_details

# Strings that a backend repeats in every delta, where all others continue the one before.
_REPEATED = frozenset(
    {"role", "id", "type", "name", "format", "channel", "signature", "thought_signature"}
)


class _Pieces(list[str]):
    """A string that is still growing."""


class Completion:
    def __init__(self) -> None:
        self._top: Json = {}
        self._choices: defaultdict[int, Json] = defaultdict(dict)
        self._messages: defaultdict[int, Json] = defaultdict(dict)
        self._calls: defaultdict[int, NativeCalls] = defaultdict(NativeCalls)

    def add(self, chunk: Json) -> None:
        top = without(chunk, "choices", "tool_card", "obfuscation", "error")
        # Azure's chunks of filter results have blanks for the id and the model.
        self._top.update(
            (key, value) for key, value in top.items() if value or key not in self._top
        )
        for choice in objects(chunk.get("choices")):
            index, delta = index_of(choice), member(choice, "delta")
            message = self._messages[index]
            for call in objects(delta.get("tool_calls")):
                self._calls[index].add(call)
            for name in filter(delta.get, REASONING_LISTS):
                add_details(message.setdefault(name, []), delta[name])
            _continue(message, without(delta, "tool_calls", *REASONING_LISTS))
            _update(self._choices[index], without(choice, "delta", "message"))

    def whole(self, envelope: Json) -> Json:
        choices = list(map(self._choice, sorted(self._choices)))
        top = {**self._top, **envelope, **present(**self._top)}
        return {**top, "object": "chat.completion", "choices": choices}

    def _choice(self, index: int) -> Json:
        message = _settled(self._messages[index])
        message.update(
            role=message.get("role") or "assistant", content=message.get("content") or ""
        )
        choice = {"index": index, "finish_reason": None, **self._choices[index], "message": message}
        if index in self._calls:
            message["tool_calls"] = [call.whole() for call in self._calls[index].calls]
            if choice["finish_reason"] == "stop":  # as Gemini says, but only in a stream
                choice["finish_reason"] = "tool_calls"
        if index in self._calls or message.get("refusal"):
            message["content"] = message["content"] or None
        return choice


def with_texts(document: Json, folded: Json) -> Json:
    """The upstream's own completion, with the texts of one that was folded from it."""
    texts = {index_of(choice): choice["message"]["content"] for choice in folded["choices"]}
    choices = []
    for choice in objects(document.get("choices")):
        message, text = member(choice, "message"), texts.get(index_of(choice))
        same = (text or "") == (message.get("content") or "")
        choices.append(choice if same else {**choice, "message": {**message, "content": text}})
    return {**document, "choices": choices}


def _update(into: Json, more: Json) -> None:
    """Beside the message, a list goes on and any other value replaces the one before."""
    for key, value in more.items():
        old = into.setdefault(key, None)
        if isinstance(value, dict):
            old = into[key] = old if isinstance(old, dict) else {}
            if not old.get("filtered"):
                _update(old, value)
        elif isinstance(value, list) and isinstance(old, list):
            old += value
        elif value is not None and (value != "" or not old):
            into[key] = list(value) if isinstance(value, list) else value


def _continue(into: Json, more: Json) -> None:
    for key, value in more.items():
        old = into.setdefault(key, None)
        if key == "content" and old and value and (type(old) is list) != isinstance(value, list):
            into[key] = _parts(_settled(old)) + _parts(value)  # Mistral's parts, then its text
        elif isinstance(value, str) and key not in _REPEATED and (value or not old):
            into[key] = old = old if isinstance(old, _Pieces) else _Pieces()
            old.append(value)
        elif isinstance(value, dict):
            into[key] = old = old if isinstance(old, dict) else {}
            _continue(old, value)
        elif isinstance(value, list) and type(old) is list:
            old += value
        elif value is not None and (value != "" or not old):
            into[key] = list(value) if isinstance(value, list) else value


def _parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _settled(value: Any, key: str = "") -> Any:
    if isinstance(value, _Pieces):
        return well_formed("".join(value))
    if isinstance(value, dict):
        return {name: _settled(item, name) for name, item in value.items()}
    if key in ("content", "thinking") and isinstance(value, list):
        return _joined_parts(objects(value))
    return value


def _joined_parts(parts: list[Json]) -> list[Json]:
    """A stream has a part for each token, and a completion one for each stretch of a kind."""
    joined: list[Json] = []
    for part in parts:
        kind = part.get("type")
        if joined and kind in ("text", "thinking") and joined[-1].get("type") == kind:
            _continue(joined[-1], part)
        else:
            joined.append({})
            _continue(joined[-1], part)
    return list(map(_settled, joined))
