"""The base of the encoders whose replies are a row of parts: text, reasoning and tool calls.

One part is open at a time. It opens with its first character, so that none is empty, and closes
when something else begins. A call that the client runs is held until the reply has ended well,
because nothing else shows that its arguments are whole.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Literal

from toolcards.model.cards import FINAL, ID_PREFIX, Card
from toolcards.model.events import (
    CardUpdate,
    End,
    Failure,
    ReasoningDelta,
    RefusalDelta,
    Start,
    TextDelta,
)
from toolcards.protocols.encoder import Encoder, EncoderOptions

Kind = Literal["text", "reasoning"]
# Why the reply ended. It is "tool_calls" only if the client has calls to run.
Finish = Literal["stop", "length", "content_filter", "tool_calls"]

_CUT_SHORT: dict[str | None, Finish] = {"length": "length", "content_filter": "content_filter"}


class PartsEncoder(Encoder):
    """Decides what happens when. A subclass spells it in its protocol, in the `write_` methods."""

    def __init__(self, options: EncoderOptions, taken_ids: Iterable[str] = ()) -> None:
        """`taken_ids` are those of the calls that the client already has."""
        super().__init__(options)
        self.token = options.token
        self.model = options.model
        self.begun = False
        self.open_kind: Kind | None = None
        self._taken_ids = set(taken_ids)
        self._unfinished: dict[str, Card] = {}
        self._client_calls: list[Card] = []

    def start(self, event: Start) -> bytes:
        self.model = event.model or self.model
        return self.begin()

    def text(self, event: TextDelta) -> bytes:
        if self.open_kind == "text" and event.text:
            return self.write_delta("text", event.text)
        return self.say("text", event.text)

    def reasoning(self, event: ReasoningDelta) -> bytes:
        return self.say("reasoning", event.text)

    def refusal(self, event: RefusalDelta) -> bytes:
        return self.say("text", event.text)

    def card(self, update: CardUpdate) -> bytes:
        card, out = update.card, self.begin()
        known = self._unfinished.pop(card.id, None)
        if known is None:
            out += self.close_part() + self.write_call(card)
        elif (known.name, known.input) != (card.name, card.input):
            out += self.write_changed_call(card)
        if card.state in FINAL:
            return out + self.write_result(card)
        self._unfinished[card.id] = card
        return out

    def never_ran(self, update: CardUpdate) -> bytes:
        # Without a result the call would spin for ever, or the client would run it.
        return self.write_result(update.card)

    def client_call(self, card: Card, choice: int) -> bytes:
        self._client_calls.append(card)
        return b""

    def end(self, end: End) -> bytes:
        out = [self.begin(), self.close_part()]
        if end.failure:
            return b"".join([*out, self.write_failure(end.failure)])
        finish = _CUT_SHORT.get(end.reason, "tool_calls" if self._client_calls else "stop")
        if finish == "tool_calls":
            out += (self.write_client_call(self._call_id(c), c) for c in self._client_calls)
        return b"".join([*out, self.write_finish(finish, end)])

    def begin(self) -> bytes:
        if self.begun:
            return b""
        self.begun = True
        return self.write_start()

    def say(self, kind: Kind, text: str) -> bytes:
        if not text:
            return b""
        if kind == self.open_kind:
            return self.write_delta(kind, text)
        return self.open_part(kind) + self.write_delta(kind, text)

    def open_part(self, kind: Kind) -> bytes:
        before = self.begin() + self.close_part()
        self.open_kind = kind
        return before + self.write_opening(kind)

    def close_part(self) -> bytes:
        kind, self.open_kind = self.open_kind, None
        return self.write_closing(kind) if kind else b""

    def _call_id(self, card: Card) -> str:
        """The backend's own id, unless it is missing or would overwrite an earlier call."""
        call_id = card.tool_use_id
        if not call_id or call_id in self._taken_ids:
            call_id = f"call_{card.id.removeprefix(ID_PREFIX)}"
        self._taken_ids.add(call_id)
        return call_id

    @abstractmethod
    def write_start(self) -> bytes: ...

    @abstractmethod
    def write_opening(self, kind: Kind) -> bytes: ...

    @abstractmethod
    def write_delta(self, kind: Kind, text: str) -> bytes: ...

    @abstractmethod
    def write_closing(self, kind: Kind) -> bytes: ...

    @abstractmethod
    def write_call(self, card: Card) -> bytes:
        """A call that the backend runs."""

    @abstractmethod
    def write_changed_call(self, card: Card) -> bytes:
        """The backend has given a call another name or input. A part may be open."""

    @abstractmethod
    def write_result(self, card: Card) -> bytes:
        """How a call ended. A part may be open."""

    @abstractmethod
    def write_client_call(self, call_id: str, card: Card) -> bytes: ...

    @abstractmethod
    def write_finish(self, finish: Finish, end: End) -> bytes: ...

    @abstractmethod
    def write_failure(self, failure: Failure) -> bytes: ...
