"""The vocabulary that joins the stages of a reply.

An upstream reader yields `Text`, `Report`, `Passthrough`, `Block`, `Flush` and `End`. The pipeline
takes the markup out of the text and turns calls into `CardUpdate`, and a view writes the rest.
"""

from typing import Literal

from msgspec import Struct

from toolcards.jsontext import Json
from toolcards.model.cards import CallUpdate, Card


class Text(Struct, gc=False):
    """Assistant text.

    `frame` is the upstream's own chat frame, for as long as it says exactly this text. `rest` is
    that frame's chunk without the text, if its delta held more than text.
    """

    text: str
    choice: int = 0
    frame: bytes | None = None
    rest: Json | None = None


class Report(Struct, frozen=True):
    """A call that the upstream reported beside the text."""

    update: CallUpdate
    choice: int = 0


class CardUpdate(Struct, frozen=True):
    card: Card
    new: bool
    choice: int = 0


class Passthrough(Struct, frozen=True):
    """Whatever is neither text nor a card: roles, reasoning, native calls, usage, the finish.

    `chunk` says it as a chat chunk, and `frame` holds that chunk's original bytes. `native` is the
    Anthropic event that it came from.
    """

    chunk: Json | None = None
    frame: bytes | None = None
    native: Json | None = None


class Block(Struct, frozen=True):
    """A finished content block that the upstream wants back unchanged on the next turn."""

    block: Json


class Flush(Struct, frozen=True):
    """A choice's text has come to a stop, so nothing that is held can still become markup."""

    choice: int = 0


class Failure(Struct, frozen=True):
    """Why a reply ended early. `body` is the upstream's own error object, if it sent one."""

    code: Literal[
        "upstream_error",
        "upstream_cut",
        "upstream_silent",
        "upstream_invalid",
        "frame_too_large",
        "client_left",
        "shutting_down",
        "internal_error",
    ]
    message: str
    body: Json | None = None


class End(Struct, frozen=True):
    """The last event of every reply. `tail` holds the finish and usage chunks, kept for last."""

    reason: str | None = None
    usage: Json | None = None
    failure: Failure | None = None
    tail: tuple[Passthrough, ...] = ()


UpstreamEvent = Text | Report | Passthrough | Block | Flush | End
