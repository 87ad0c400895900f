"""A conversation in a form that belongs to neither API. `extra` keeps fields that are not known."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from toolcards.jsontext import Json
from toolcards.model.cards import Card

Mode = Literal["inline", "native", "off"]


class Change(NamedTuple):
    kind: Literal[
        "restored",
        "converted",
        "missing_result",
        "orphan_result",
        "misplaced_result",
        "misplaced_call",
        "id",
        "name",
        "arguments",
        "empty",
        "bridge",
        "thinking",
        "declared_tools",
    ]
    detail: str


@dataclass
class Words:
    text: str
    extra: Json = field(default_factory=dict)


@dataclass
class Opaque:
    """Any other part of an assistant message. `context` is what it was bound to, if stored."""

    block: Json
    context: str | None = None


@dataclass
class Result:
    call_id: str
    content: Any
    failed: bool = False
    extra: Json = field(default_factory=dict)


@dataclass
class Call:
    id: str
    name: str
    arguments: Any
    result: Result | None = None
    extra: Json = field(default_factory=dict)
    # Whether the backend ran it. Otherwise the client did.
    backend: bool = False
    card: Card | None = None


Part = Words | Opaque | Call


@dataclass
class Answer:
    """An assistant message, with the results of its calls."""

    parts: list[Part]
    extra: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Words))

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]


@dataclass
class Message:
    """Any other message. A `synthetic` one was made here, and nobody typed it."""

    role: str
    content: Any
    extra: Json = field(default_factory=dict)
    synthetic: bool = False


Turn = Message | Answer
