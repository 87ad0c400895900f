"""The events of a reply, which belong to no protocol.

A decoder makes them from what a backend sends. The pipeline takes the markup out of the text and
turns each `CallUpdate` into a `CardUpdate`, and an encoder spells the result for a client.

A decoder says everything twice: in these events, and as the `Original` frames. An encoder of the
upstream's own protocol sends the originals, and any other encoder ignores them.
"""

from typing import Literal

from msgspec import Struct, field

from toolcards.jsontext import Json, member
from toolcards.model.cards import Approval, Ask, Card, ResultFile, Runner, State


class StreamOpened(Struct, frozen=True):
    """The backend is answering with a stream, so the client's stream can open too."""


class Start(Struct, frozen=True):
    """The upstream's own names for the reply. `original` has them as it spelled them."""

    id: str = ""
    model: str = ""
    original: Json = field(default_factory=dict)
    # The whole reply, if it came as one document.
    document: Json | None = None


class TextDelta(Struct, gc=False):
    """Assistant text. `frame` is the upstream's own frame, if that says exactly this text."""

    text: str
    choice: int = 0
    frame: bytes | None = None


class TextEnd(Struct, frozen=True):
    """A choice's text has come to a stop, so nothing that is held can still become markup."""

    choice: int = 0


class ReasoningDelta(Struct, frozen=True, gc=False):
    text: str
    choice: int = 0


class RefusalDelta(Struct, frozen=True):
    text: str
    choice: int = 0


class CallDelta(Struct, frozen=True, kw_only=True):
    """A piece of a call for the client to run. The whole call follows as a `CallUpdate`."""

    # The call's position among those of its choice, from 0.
    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)
    choice: int = 0


class CallUpdate(Struct, frozen=True, kw_only=True):
    """One mention of a call. An empty name or a null input keeps what is already known."""

    dialect: str
    # "done" is an end without a status: the result decides between success and error.
    state: State | Literal["done"]
    runner: Runner = "backend"
    tool_use_id: str | None = None
    name: str = ""
    call: str | None = None
    input: Json | None = None
    result: str | None = None
    extra: Json = field(default_factory=dict)
    # "asked", with the state "pending", is a request for approval. The reply must then end.
    approval: Approval | None = None
    ask: Ask | None = None
    # Who decided, and by which grant, if the proxy did so without asking.
    decided_by: str | None = None
    grant: str | None = None
    # A running call's output so far, or the end of it.
    progress: str | None = None
    # The backend's id of the call whose sub-agent made this one.
    parent_id: str | None = None
    attachments: tuple[ResultFile, ...] = ()
    outcome_known: bool = True
    # The markup itself, which goes out as text if no card is made of it.
    raw: str = ""
    choice: int = 0


class CardUpdate(Struct, frozen=True):
    card: Card
    new: bool
    choice: int = 0


class NeverRan(CardUpdate, frozen=True):
    """The reply is ending, and this card is still pending."""


class CardProgress(CardUpdate, frozen=True):
    """Nothing has changed but the card's `progress`."""


class Suspended(CardUpdate, frozen=True):
    """The turn pauses for a question. The reply that resumes it brings this card again."""


class CallsLost(Struct, frozen=True):
    """The agent was restarted since it asked, and has been told the answers in a message.

    This comes before the backend accepts the turn. The calls that were open are gone, and the agent
    may ask for an allowed one again, under a new id.
    """


class Question(Struct, frozen=True):
    """The user is to allow or refuse this card's call. Only `End` follows."""

    card: Card
    # What parts the question from the reply's text, if it is put as Markdown.
    gap: str = ""


class Citation(Struct, frozen=True):
    """A source of the reply's text."""

    url: str
    title: str = ""
    choice: int = 0
    # How much of the text just before it is what it supports.
    chars: int = 0


class Usage(Struct, frozen=True, kw_only=True):
    """The reply's token counts so far. Input includes what was read from a cache."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    # The upstream's own object, if it has the shape of `public`. It may hold more counts.
    original: Json | None = None
    # False if the backend counted only a part of the turn, such as its last call of the model.
    complete: bool = True

    @classmethod
    def of(cls, public: Json) -> "Usage":
        return cls(
            input_tokens=public.get("prompt_tokens"),
            output_tokens=public.get("completion_tokens"),
            cached_tokens=member(public, "prompt_tokens_details").get("cached_tokens"),
            complete=public.get("complete") is not False,
        )

    def plus(self, other: "Usage | None") -> "Usage":
        if not other:
            return self
        return Usage(
            input_tokens=(self.input_tokens or 0) + (other.input_tokens or 0),
            output_tokens=(self.output_tokens or 0) + (other.output_tokens or 0),
            cached_tokens=(self.cached_tokens or 0) + (other.cached_tokens or 0),
            complete=self.complete and other.complete,
        )

    def stored(self) -> Json:
        return self.public() if self.complete else {**self.public(), "complete": False}

    def public(self) -> Json:
        """The counts as chat completions have them."""
        if self.original is not None:
            return self.original
        prompt, completion = self.input_tokens or 0, self.output_tokens or 0
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": self.total_tokens or prompt + completion,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens or 0},
        }


class ProviderData(Struct, frozen=True):
    """A finished block that an upstream of this `api` wants back unchanged on the next turn."""

    api: str
    block: Json


class SessionUpdate(Struct, frozen=True):
    """What the backend needs in order to go on from this reply, such as the reply's id."""

    handle: Json


class Original(Struct, frozen=True):
    """A frame in the upstream's protocol, with its bytes if they are known."""

    value: Json
    frame: bytes | None = None


class FrameRest(Struct, frozen=True):
    """The frame of a `TextDelta` whose text the scanner took. It may hold more than that text."""

    frame: bytes


class ErrorResponse(Struct, frozen=True):
    """An upstream's HTTP error, which reaches the client as it came."""

    status: int
    body: bytes
    headers: dict[str, str]


class Failure(Struct, frozen=True):
    """Why a reply ended early. `body` is the upstream's own error object, if it sent one."""

    code: Literal[
        "upstream_unreachable",
        "upstream_error",
        "upstream_cut",
        "upstream_silent",
        "upstream_invalid",
        "frame_too_large",
        "client_left",
        "stopped",
        "shutting_down",
        "internal_error",
    ]
    message: str
    body: Json | None = None
    response: ErrorResponse | None = None
    # The HTTP status that the error in a stream stands for, if it says so.
    status: int | None = None


class End(Struct, frozen=True):
    """The last event of every reply.

    `reason` is "stop", "length", "content_filter", "tool_calls" or an upstream's own word. `tail`
    holds the frames that tell a client that the reply is over, and so must wait for the store.
    """

    reason: str | None = None
    failure: Failure | None = None
    tail: tuple[Original, ...] = ()

    @property
    def cut_short(self) -> bool:
        """Whether calls for the client may be incomplete, and so must not be run."""
        return bool(self.failure) or self.reason in ("length", "content_filter")


Event = (
    StreamOpened
    | Start
    | TextDelta
    | TextEnd
    | ReasoningDelta
    | RefusalDelta
    | CallDelta
    | CallUpdate
    | CardUpdate
    | CallsLost
    | Question
    | Citation
    | Usage
    | ProviderData
    | SessionUpdate
    | Original
    | FrameRest
    | End
)
