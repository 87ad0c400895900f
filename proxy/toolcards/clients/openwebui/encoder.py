"""Native cards in Open WebUI.

Open WebUI keeps a reply as a list of output items. It takes a chat chunk with the `type` of a
Responses event for a change to that list: a new item id is appended, and a known one is replaced.
When the stream ends it runs every call that has no output item and asks the model again, so every
card is given one or is withdrawn, however the reply ends.
"""

from msgspec.structs import replace

from toolcards.clients.openwebui import approvals, items
from toolcards.clients.openwebui.base import BaseEncoder
from toolcards.clients.openwebui.tags import without_thoughts
from toolcards.jsontext import Json, as_text
from toolcards.model.cards import FINAL, Card
from toolcards.model.events import CallDelta, CardUpdate, End, Question
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.encoder import call_entry

# An index past the end of the list appends, and only Open WebUI knows how long the list is.
_APPEND = 1_000_000


class OpenWebUiEncoder(BaseEncoder):
    writes_calls = True

    def __init__(self, options: EncoderOptions, *, can_ask: bool) -> None:
        super().__init__(options)
        self._can_ask = can_ask
        # The call item last sent for each card that is still open.
        self._open: dict[str, Json] = {}
        self._client_calls: list[CallDelta] = []
        self._asking: CallDelta | None = None

    def card(self, update: CardUpdate) -> bytes:
        return self._write(update, closing=update.card.state in FINAL)

    def progress(self, update: CardUpdate) -> bytes:
        return self._write(update, closing=False)

    def never_ran(self, update: CardUpdate) -> bytes:
        return self._write(update, closing=True)

    def suspended(self, update: CardUpdate) -> bytes:
        """An open card would hold back the answer, and a closed one would claim an outcome."""
        return self._frames([items.withdrawn(update.card)], update.choice)

    def question(self, event: Question) -> bytes:
        # Open WebUI does not ask if the reply has another call for it.
        if self._can_ask and not self._client_calls:
            self._asking, event = approvals.call_for(event.card), replace(event, prompt="")
        return super().question(event)

    def shown(self, choice: int, text: str) -> str:
        """With its thoughts, a reply would count as edited, and its session would not go on."""
        return without_thoughts(super().shown(choice, text))

    def client_call(self, card: Card, choice: int) -> bytes:
        """Keeps back the calls that Open WebUI is to run, which it does only at the end anyway.

        It would run half a call from a reply that then fails, and a card that comes between a call
        and its result takes both out of the history.
        """
        whole = CallDelta(
            index=sum(call.choice == choice for call in self._client_calls),
            id=card.tool_use_id or "",
            name=card.name,
            arguments=as_text(card.input),
            extra=card.extra,
            choice=choice,
        )
        self._client_calls.append(whole)
        return b""

    def end(self, end: End) -> bytes:
        calls = [self._asking] if self._asking else [] if end.cut_short else self._client_calls
        frames = [self.frame({"tool_calls": [call_entry(call)]}, call.choice) for call in calls]
        return b"".join(frames) + super().end(end)

    def finish_reason(self, reason: str | None) -> str:
        return "tool_calls" if self._asking else super().finish_reason(reason)

    def amend(self, choice: Json) -> Json:
        choice = super().amend(choice)
        if choice.get("finish_reason") == "tool_calls" and not self._client_calls:
            return {**choice, "finish_reason": "stop"}
        return choice

    def _write(self, update: CardUpdate, *, closing: bool) -> bytes:
        card, choice = update.card, update.choice
        call = (items.closed_call if closing else items.open_call)(card, self.label(card))
        changed = [] if self._open.pop(card.id, None) == call else [call]
        if closing:
            changed += items.outputs(card)
        else:
            self._open[card.id] = call
            changed += [items.slot(card)] if update.new else []
        notes = [items.file_note(card)] if closing and card.attachments else []
        # The text on each side of an item is rendered apart, so a fence cannot stay open across it.
        splits_text = update.new or notes
        closer = self.insert(self.pages[choice].leave_fence(), choice) if splits_text else b""
        return closer + self._frames(changed + notes, choice)

    def _frames(self, changed: list[Json], choice: int) -> bytes:
        return b"".join(
            self.frame(
                {}, choice, type="response.output_item.added", output_index=_APPEND, item=item
            )
            for item in changed
        )
