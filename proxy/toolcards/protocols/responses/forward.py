"""A Responses stream out, when the upstream speaks it too and its own items can be passed on.

Cards add items and split messages, so every event gets a new index and number. Text goes through
the scanner and is written anew. A message that comes out of it whole ends as the upstream's item.
"""

from toolcards.jsontext import Json, integer, member, present, string, without
from toolcards.model.cards import Card
from toolcards.model.events import CardUpdate, End, Failure, Original, ReasoningDelta, TextDelta
from toolcards.model.request import Request
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.parts import Finish
from toolcards.protocols.responses import NAME
from toolcards.protocols.responses.encoder import ResponseEncoder
from toolcards.protocols.responses.items import ADDED, DONE, FILES, call_id_of, text_of

# The upstream's id of an earlier response means nothing to the client. The rest come at the end.
_NOT_PASSED = ("previous_response_id", "output", "status", "usage", "completed_at")
_TEXTS = ("text", "refusal")


class ForwardingEncoder(ResponseEncoder):
    def __init__(self, options: EncoderOptions, request: Request) -> None:
        super().__init__(options, request)
        # The new indexes of the upstream's open items, other than messages.
        self._indexes: dict[int, int] = {}
        self._passed_calls: set[str] = set()
        # The upstream's message that is open, and the one that is ending.
        self._message: Json | None = None
        self._finished: Json = {}

    def original(self, event: Original) -> bytes:
        native, kind = event.value, string(event.value, "type")
        index, item = integer(native, "output_index"), member(native, "item")
        if kind == "response.created":
            self.fields.update(present(**without(member(native, "response"), *_NOT_PASSED)))
            return b""
        if index is None:
            return self.begin() + self.emit(kind, native)
        if item.get("type") == "message":
            return self._open_message(item) if kind == ADDED else self._close_message(item)
        out = b""
        if kind in (ADDED, DONE) and index not in self._indexes:
            out = self.begin() + self.close_part()
            self._indexes[index] = len(self.output)
            out += self.add_item(item)
        if kind in (ADDED, DONE):
            self._passed_calls.add(call_id_of(item))
            return out + (self.end_item(self._indexes.pop(index), item) if kind == DONE else b"")
        if index not in self._indexes:
            return b""
        return self.emit(kind, {**native, "output_index": self._indexes[index]})

    def text(self, event: TextDelta) -> bytes:
        between_messages = self._message is None and not self.open_kind
        return b"" if between_messages and event.text.isspace() else super().text(event)

    def reasoning(self, event: ReasoningDelta) -> bytes:
        return b""

    def card(self, update: CardUpdate) -> bytes:
        return b"" if self._has_passed(update.card) else super().card(update)

    def never_ran(self, update: CardUpdate) -> bytes:
        return b"" if self._has_passed(update.card) else super().never_ran(update)

    def client_call(self, card: Card, choice: int) -> bytes:
        return b""

    def new_message(self) -> Json:
        """Only the first piece of a message that a card splits can have its id."""
        theirs, ours = self._message or {}, super().new_message()
        self._message = without(theirs, "id")
        return {**ours, **theirs, "id": string(theirs, "id") or ours["id"]}

    def finished_message(self, item: Json) -> Json:
        theirs = self._finished
        if theirs and all(text_of(item, key) == text_of(theirs, key) for key in _TEXTS):
            return {**item, **theirs, "id": item["id"]}
        return {**item, **present(phase=theirs.get("phase"))}

    def ending(self, finish: Finish, end: End) -> Json:
        ours = super().ending(finish, end)
        theirs = without(end.tail[0].value, "previous_response_id") if end.tail else {}
        counts = member(theirs, "usage")
        # A turn whose approvals the config decides is several responses, and has their sum.
        if self.usage:
            is_all = counts.get("output_tokens") == self.usage.output_tokens
            theirs["usage"] = {**ours["usage"], **(counts if is_all else {})}
        if theirs.get("status") != ours["status"]:
            theirs = without(theirs, "status", "incomplete_details")
        return {**ours, **theirs}

    def write_finish(self, finish: Finish, end: End) -> bytes:
        self._give_up_open_items()
        return super().write_finish(finish, end)

    def write_failure(self, failure: Failure) -> bytes:
        self._give_up_open_items()
        return super().write_failure(failure)

    def _give_up_open_items(self) -> None:
        for index in self._indexes.values():
            self.output[index] = {**self.output[index], "status": "incomplete"}

    def _has_passed(self, card: Card) -> bool:
        if card.dialect != NAME:
            return False
        return card.tool_use_id in self._passed_calls if card.tool_use_id else card.name == FILES

    def _open_message(self, item: Json) -> bytes:
        closed, self._message = self.close_part(), item
        return closed

    def _close_message(self, item: Json) -> bytes:
        out, self._finished = self.begin(), item
        if self.open_kind:
            out += self.close_part()
        elif not any(text_of(item, key) for key in _TEXTS):
            out += self.add_item(item) + self.end_item(len(self.output) - 1, item)
        self._message, self._finished = None, {}
        return out
