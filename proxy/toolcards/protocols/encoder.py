"""The base of the encoders: from the events of a reply to what a client reads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from toolcards.display import ToolStyle
from toolcards.jsontext import Json
from toolcards.model.cards import Card
from toolcards.model.events import (
    CallDelta,
    CardProgress,
    CardUpdate,
    Citation,
    End,
    Event,
    FrameRest,
    NeverRan,
    Original,
    Question,
    ReasoningDelta,
    RefusalDelta,
    Start,
    Suspended,
    TextDelta,
    Usage,
)
from toolcards.protocols import questions, sse

WAITING = "Waiting for an approval. The next reply shows the outcome."


@dataclass(frozen=True)
class EncoderOptions:
    """What an encoder knows of its reply before the first event."""

    # Unique to this reply, which the id that the upstream gives it may not be.
    token: str
    created: int
    model: str
    stream: bool
    upstream_api: str
    styles: Mapping[str, ToolStyle]


class Encoder(ABC):
    """Encodes one reply. Each method returns the bytes to send, which may be none.

    For a client that does not stream there are none, and the events build the `document`.

    A card gets one update with `new` set, and exactly one in a final state or else `never_ran`
    or `suspended`. The first two may be the same update. Nothing follows `end`.
    """

    headers: Mapping[str, str] = {}
    # How a question tells the user to answer.
    prompt = questions.PROMPT

    def __init__(self, options: EncoderOptions) -> None:
        self.options = options
        self.usage: Usage | None = None
        self._question = ""

    def heartbeat(self) -> bytes:
        return sse.HEARTBEAT

    @property
    def longest_silence(self) -> float:
        """The seconds after which this client needs a heartbeat, whatever the config says."""
        return math.inf

    def encode(self, event: Event) -> bytes:
        if type(event) is TextDelta:
            return self.text(event)
        match event:
            case Original():
                return self.original(event)
            case ReasoningDelta():
                return self.reasoning(event)
            case NeverRan():
                return self.never_ran(event)
            case CardProgress():
                return self.progress(event)
            case Suspended():
                return self.suspended(event)
            case CardUpdate():
                run_by_client = event.card.runner == "client"
                return (
                    self.client_call(event.card, event.choice)
                    if run_by_client
                    else self.card(event)
                )
            case CallDelta():
                return self.call_delta(event)
            case FrameRest():
                return self.frame_rest(event)
            case RefusalDelta():
                return self.refusal(event)
            case Citation():
                return self.citation(event)
            case Question():
                return self.question(event)
            case Start():
                return self.start(event)
            case Usage():
                self.usage = event
            case End():
                return self.end(event)
        return b""

    @abstractmethod
    def start(self, event: Start) -> bytes: ...

    @abstractmethod
    def text(self, event: TextDelta) -> bytes: ...

    @abstractmethod
    def reasoning(self, event: ReasoningDelta) -> bytes: ...

    @abstractmethod
    def refusal(self, event: RefusalDelta) -> bytes: ...

    @abstractmethod
    def card(self, update: CardUpdate) -> bytes: ...

    @abstractmethod
    def end(self, end: End) -> bytes: ...

    def never_ran(self, update: CardUpdate) -> bytes:
        return b""

    def progress(self, update: CardUpdate) -> bytes:
        return b""

    def suspended(self, update: CardUpdate) -> bytes:
        """A client that cannot keep a call open across replies has it closed as never run."""
        return self.never_ran(replace(update, card=replace(update.card, result=WAITING)))

    def question(self, event: Question) -> bytes:
        """A client that has no way of its own to ask gets the question as text."""
        self._question = event.gap + self.question_text(event.card)
        return self.text(TextDelta(self._question))

    def question_text(self, card: Card) -> str:
        return questions.markdown(card) + self.prompt

    def citation(self, event: Citation) -> bytes:
        return b""

    def call_delta(self, event: CallDelta) -> bytes:
        return b""

    def client_call(self, card: Card, choice: int) -> bytes:
        """A whole call for the client to run, after its deltas."""
        return b""

    def original(self, event: Original) -> bytes:
        return b""

    def frame_rest(self, event: FrameRest) -> bytes:
        return b""

    def shown(self, choice: int, text: str) -> str:
        """The text that the client got for a choice whose own text is `text`."""
        return text if choice else text + self._question

    def document(self) -> Json:
        """The reply so far, for a client that does not stream."""
        raise NotImplementedError(f"{type(self).__name__} only streams")
