"""The chat chunk, and the calls that its `tool_calls` deltas add up to."""

from toolcards.jsontext import Json, as_text, index_of, member, objects, present, string, without
from toolcards.model.events import CallDelta

ENVELOPE_KEYS = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
# Random padding that hides a delta's length. It means nothing apart from its own frame.
_PADDING = "obfuscation"


def new_envelope(token: str, created: int, model: str) -> Json:
    """What every chunk repeats, for as long as the upstream has not said otherwise."""
    kind = "chat.completion.chunk"
    return {"id": f"chatcmpl-{token}", "object": kind, "created": created, "model": model}


def chunk(envelope: Json, delta: Json, choice: int = 0, finish: str | None = None) -> Json:
    return {**envelope, "choices": [{"index": choice, "delta": delta, "finish_reason": finish}]}


def without_text(whole: Json) -> Json | None:
    """A one-choice chunk less its text, or None if nothing of substance remains."""
    choice = objects(whole.get("choices"))[0]
    delta = without(member(choice, "delta"), "content")
    others = (
        *without(whole, "choices", _PADDING, *ENVELOPE_KEYS).values(),
        *without(choice, "index", "delta").values(),
        *delta.values(),
    )
    if all(value is None for value in others):
        return None
    return {**whole, "choices": [{**choice, "delta": delta}]}


class NativeCalls:
    """Puts one choice's `tool_calls` deltas back together.

    Backends leave out the index or always send 0, and repeat or blank the id. Only a new id that
    comes with a name starts another call on an index that is in use.
    """

    def __init__(self) -> None:
        self._calls: list[tuple[Json, list[str]]] = []
        self._by_index: dict[int, int] = {}

    def add(self, entry: Json, choice: int = 0) -> CallDelta:
        """Take in one entry of `tool_calls`, and return what is new in it."""
        function = member(entry, "function")
        call_id, name = string(entry, "id"), string(function, "name")
        position = self._by_index.get(index_of(entry))
        if position is None or (
            call_id and name and self._calls[position][0]["id"] not in ("", call_id)
        ):
            position = self._by_index[index_of(entry)] = len(self._calls)
            self._calls.append(({"id": "", "type": "function", "function": {"name": ""}}, []))
        call, arguments = self._calls[position]
        delta = CallDelta(
            index=position,
            id="" if call["id"] else call_id,
            name="" if call["function"]["name"] else name,
            arguments=as_text(function.get("arguments") or ""),
            extra=present(**without(entry, "index", "id", "type", "function")),
            choice=choice,
        )
        call["id"] += delta.id
        call["function"]["name"] += delta.name
        call.update(delta.extra)
        arguments.append(delta.arguments)
        return delta

    def whole(self) -> list[Json]:
        return [
            {**call, "function": {**call["function"], "arguments": "".join(arguments)}}
            for call, arguments in self._calls
        ]
