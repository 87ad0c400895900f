"""The calls that one choice's `tool_calls` deltas add up to.

Backends leave out the index or always send 0, repeat or blank the id, repeat or split the name, and
send the arguments more than once.
"""

import json
from dataclasses import dataclass, field

from toolcards.jsontext import (
    Json,
    as_text,
    index_of,
    load_object,
    member,
    present,
    string,
    without,
)
from toolcards.model.events import CallDelta

_decode_first = json.JSONDecoder().raw_decode


@dataclass
class NativeCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    # A call of a custom tool has free text for its input.
    is_custom: bool = False

    @property
    def arguments(self) -> str:
        """What is not one object stays as it is, unless it is plainly one that was sent again."""
        joined = "".join(self.pieces)
        if self.is_custom or not joined.strip() or load_object(joined) is not None:
            return joined
        if joined.strip() == "null":
            return "{}"
        last = self.pieces[-1]
        if load_object(last) is not None and all(map(last.startswith, self.pieces)):
            return last  # each piece was all of it so far
        return _one_of_several(joined.strip()) or joined

    def is_followed_by(self, arguments: str) -> bool:
        """Whether its own arguments are whole, and these are those of another call."""
        if not (arguments.startswith("{") and self.pieces and self.pieces[-1].endswith("}")):
            return False
        own, other = load_object(self.arguments), load_object(arguments)
        return bool(own) and other not in (own, {})

    def whole(self) -> Json:
        if self.is_custom:
            custom = {"name": self.name, "input": self.arguments}
            return {"id": self.id, "type": "custom", "custom": custom, **self.extra}
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function, **self.extra}


def _one_of_several(text: str) -> str | None:
    """The object, if the text holds nothing but copies of it and empty ones."""
    found: Json = {}
    kept = "{}"
    while text:
        try:
            value, end = _decode_first(text)
        except (ValueError, RecursionError):
            return None
        if not isinstance(value, dict) or (found and value and value != found):
            return None
        if value:
            found, kept = value, text[:end]
        text = text[end:].lstrip()
    return kept


class NativeCalls:
    def __init__(self) -> None:
        self.calls: list[NativeCall] = []
        self._by_index: dict[int, int] = {}
        self._by_id: dict[str, int] = {}

    def add(self, entry: Json, choice: int = 0) -> CallDelta:
        """Take in one entry of `tool_calls`, and return what is new in it."""
        # Snowflake sends a blank `custom` beside every `function`.
        custom = member(entry, "custom") if any(member(entry, "custom").values()) else {}
        function = custom or member(entry, "function")
        call_id, name = string(entry, "id"), string(function, "name")
        arguments = as_text(function.get("input" if custom else "arguments") or "")
        position = self._by_index[index_of(entry)] = self._position(entry, name, arguments)
        if position == len(self.calls):
            self.calls.append(NativeCall())
        call = self.calls[position]
        if call.name and (call.pieces or name == call.name):
            name = ""
        delta = CallDelta(
            index=position,
            id="" if call.id else call_id,
            name=name.removeprefix(call.name),
            arguments=arguments,
            extra=present(**without(entry, "index", "id", "type", "function", "custom")),
            choice=choice,
        )
        call.is_custom |= bool(custom)
        call.id += delta.id
        call.name += delta.name
        call.extra.update(delta.extra)
        call.pieces += filter(None, [delta.arguments])
        self._by_id[call.id] = position
        return delta

    def _position(self, entry: Json, name: str, arguments: str) -> int:
        call_id, on_index = string(entry, "id"), self._by_index.get(index_of(entry))
        if on_index is not None and call_id == self.calls[on_index].id != "":
            return on_index
        if call_id and call_id in self._by_id and not (name and on_index is None):
            return self._by_id[call_id]
        if on_index is None:
            return len(self.calls)
        call = self.calls[on_index]
        new_id = call_id and call.id and call_id != call.id
        # A backend that gives no ids starts the next call by naming a tool again.
        new_tool = not call.id and call.pieces and call.name not in ("", name)
        again = name and not call.id and call.is_followed_by(arguments)
        return len(self.calls) if name and (new_id or new_tool or again) else on_index
