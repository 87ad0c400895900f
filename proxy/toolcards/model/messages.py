"""A conversation in a form that belongs to no protocol.

`extra` and `original` keep what the client wrote beyond the neutral fields. They go only to an
upstream that speaks the client's protocol.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from toolcards.jsontext import Json, as_text, string, without
from toolcards.model.cards import Card, Runner

Mode = Literal["inline", "native", "off"]
SYSTEM_ROLES = ("system", "developer")
_ISSUER = "toolcards_api"


class Change(NamedTuple):
    """A note on what was done to a history, for the viewer and the metrics."""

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


@dataclass(slots=True)
class Text:
    text: str
    extra: Json = field(default_factory=dict)
    # The attached file whose text this is.
    file: "Attachment | None" = field(default=None, compare=False)


@dataclass(slots=True)
class Attachment:
    kind: Literal["image", "audio", "file"]
    # A data, http or https URL. The proxy never fetches it.
    url: str = ""
    name: str = ""
    file_id: str = ""
    original: Json = field(default_factory=dict)


@dataclass(slots=True)
class Opaque:
    """A part that only its own protocol understands."""

    block: Json
    # What it says, for a protocol that cannot take the block.
    text: str = ""
    # What it was bound to, if it comes from the store.
    context: str | None = None
    # If the block is half of a call that the provider ran: that call's id, and which half.
    call_id: str | None = None
    is_result: bool = False
    # On both halves, the call as any other protocol takes it.
    call: "Call | None" = None


Content = Text | Attachment | Opaque


@dataclass(slots=True)
class Result:
    call_id: str
    content: str | list[Content]
    failed: bool = False
    extra: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        """What is not plain text is serialised."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(map(plain_text, self.content))


def plain_text(part: Content) -> str:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, Opaque):
        return part.text or as_text(part.block)
    return as_text(part.original or {"type": part.kind, "url": part.url})


@dataclass(slots=True)
class Call:
    id: str
    name: str
    input: Json
    result: Result | None = None
    extra: Json = field(default_factory=dict)
    runner: Runner = "client"
    # `input` as the client spelled it, if it sent text.
    arguments: str = ""
    function_extra: Json = field(default_factory=dict)
    card: Card | None = field(default=None, compare=False)

    def issued_fields(self, api: str) -> Json:
        """The further fields that the call came with, if it came from an upstream of this API."""
        extra = self.card.extra if self.card else {}
        return without(extra, _ISSUER) if extra.get(_ISSUER, "openai") == api else {}


def issued_by(api: str, fields: Json) -> Json:
    """The `extra` of a client's call. One that names no API is from chat completions."""
    return {**fields, _ISSUER: api} if fields else {}


Part = Content | Call


@dataclass(slots=True)
class Answer:
    """An assistant message, with the results of its calls."""

    parts: list[Part]
    extra: Json = field(default_factory=dict)
    # For a protocol that takes reasoning as plain text.
    reasoning: str = ""
    # Fields that the upstream gave with this message, and that the client has lost.
    restored: Json = field(default_factory=dict)
    # Whether the upstream that is to get it gave it. None if the store does not say.
    own: bool | None = field(default=None, compare=False)
    # What that upstream gave with the reply in order to go on from it.
    handle: Json = field(default_factory=dict, compare=False)

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]


@dataclass(slots=True)
class Message:
    """Any other message. A `synthetic` one was not among the client's messages."""

    role: str
    parts: list[Content]
    extra: Json = field(default_factory=dict)
    synthetic: bool = False
    original: Json | None = None
    # What the user wrote, if their client has added text of its own.
    written: str | None = field(default=None, compare=False)
    # Attached files that the client keeps, and names only by `file_id`.
    kept_files: Sequence[Attachment] = field(default=(), compare=False)

    @classmethod
    def from_user(cls, text: str) -> "Message":
        return cls("user", [Text(text)])

    @property
    def is_prompt(self) -> bool:
        return self.role == "user" and not self.synthetic and self.written != ""

    @property
    def text(self) -> str:
        return "".join(
            part.text if isinstance(part, Text) else string(part.block, "text")
            for part in self.parts
            if not isinstance(part, Attachment)
        )

    @property
    def said(self) -> str:
        """The user's own words."""
        return self.text if self.written is None else self.written


AnyMessage = Message | Answer
