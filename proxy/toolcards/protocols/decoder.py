"""What every upstream's reader has in common."""

from abc import ABC, abstractmethod

from toolcards.jsontext import Json, as_text, load_object, string, well_formed
from toolcards.markup.dialect import Grammar
from toolcards.model.events import End, Failure, Passthrough, Text, UpstreamEvent


class Reader(ABC):
    """Turns one reply's frames into events. `envelope` is shared with the view's writer."""

    def __init__(self, envelope: Json, grammar: Grammar) -> None:
        self.envelope = envelope
        self.grammar = grammar
        # How many choices the request asked for.
        self.choices_asked = 1
        self.reason: str | None = None
        self.usage: Json | None = None
        self.tail: list[Passthrough] = []
        self._halves: dict[int, str] = {}

    @abstractmethod
    def read(self, name: str, data: bytes, frame: bytes | None) -> list[UpstreamEvent]: ...

    @abstractmethod
    def read_whole(self, reply: Json) -> list[UpstreamEvent]:
        """Read a reply that the backend sent in one piece although it was asked to stream."""

    @property
    def complete(self) -> bool:
        """Whether the backend has said that the reply is over, so that a cut loses nothing."""
        return self.reason is not None

    def close(self, failure: Failure | None = None) -> list[UpstreamEvent]:
        """The last events of the reply, ending in `End`."""
        lone: list[UpstreamEvent] = [Text("\ufffd", choice) for choice in self._halves]
        self._halves.clear()
        tail = () if failure else tuple(self.tail)
        return [*lone, End(self.reason, self.usage, failure, tail)]

    def whole_characters(self, text: str, choice: int = 0) -> str:
        """Keep the first half of a surrogate pair until its second half comes."""
        text = self._halves.pop(choice, "") + text
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._halves[choice] = text[:-1], text[-1]
        return well_formed(text)


def parse_frame(data: bytes) -> Json | None:
    """A frame's object. SSE replaces invalid UTF-8 and does not refuse it."""
    value = load_object(data)
    return load_object(data.decode(errors="replace")) if value is None else value


def invalid(what: str) -> Failure:
    return Failure("upstream_invalid", f"The upstream sent {what}.")


def reported(error: object) -> Failure:
    """The failure that an upstream's own error stands for."""
    body = error if isinstance(error, dict) else {"message": as_text(error)}
    return Failure("upstream_error", well_formed(string(body, "message") or as_text(body)), body)
