"""Native cards in Open WebUI.

Open WebUI keeps a reply as a list of output items. It takes a chat chunk with the `type` of a
Responses event for a change to that list: a new item id is appended, and a known one is replaced.
When the stream ends it runs every call that has no output item and asks the model again, so every
card is given one or is withdrawn, however the reply ends.

At Stop it closes the connection, and gives a green tick to each call without an output. So an open
card is saved with an output that makes it red, and an `event`, which changes only the browser's
copy of the list, shows it as running. The browser loses that at a reload, and at every chunk of a
reply that goes on after an approval, so the event follows each chunk and is also the heartbeat.
"""

from toolcards.clients.openwebui import approvals, items
from toolcards.clients.openwebui.base import BaseEncoder
from toolcards.clients.openwebui.tags import without_thoughts
from toolcards.jsontext import Json, as_text
from toolcards.model.cards import FINAL, Card
from toolcards.model.events import (
    CallDelta,
    CardProgress,
    CardUpdate,
    End,
    Event,
    Question,
    TextDelta,
)
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.encoder import call_entry

# An index past the end of the list appends, and only Open WebUI knows how long the list is.
_APPEND = 1_000_000
# How long a running card is red after a reload.
_REPEAT_SECONDS = 1.0
# An encoder has no clock, so it counts heartbeats and live output, which comes at most this often.
_PROGRESS_SECONDS = 0.25
_SAVE_SECONDS = 5.0
# The most that is repeated after each chunk, in characters.
_MOST_REPEATED = 64_000
_ITEM_CHARS = 200


class OpenWebUiEncoder(BaseEncoder):
    writes_calls = True

    def __init__(self, options: EncoderOptions, *, can_ask: bool) -> None:
        super().__init__(options)
        self._can_ask = can_ask
        # Each open card's call, as it is saved and as the browser shows it. The latest is last.
        self._open: dict[str, tuple[Json, Json]] = {}
        self._resumed = False
        # Live output that only the browser has, and about how long ago any was saved.
        self._unsaved: dict[str, CardUpdate] = {}
        self._since_saving = _SAVE_SECONDS
        self._client_calls: list[CallDelta] = []
        self._asking: CallDelta | None = None

    def heartbeat(self) -> bytes:
        return self._save_output(_REPEAT_SECONDS) + self._still_running() or super().heartbeat()

    @property
    def longest_silence(self) -> float:
        return _REPEAT_SECONDS if self._open else super().longest_silence

    def encode(self, event: Event) -> bytes:
        out = super().encode(event)
        changed = type(event) is CardProgress or (out and type(event) is not TextDelta)
        return out + self._still_running() if changed else out

    def text(self, event: TextDelta) -> bytes:
        out = super().text(event)
        return out + self._still_running() if self._open else out

    def card(self, update: CardUpdate) -> bytes:
        self._resumed |= update.card.approval in ("allowed", "denied")
        return self._close(update) if update.card.state in FINAL else self._keep_open(update)

    def progress(self, update: CardUpdate) -> bytes:
        card = update.card
        if card.id not in self._open:
            return self._keep_open(update)
        saved, _ = self._open.pop(card.id)
        self._open[card.id] = saved, items.running(card, saved)
        self._unsaved[card.id] = update
        return self._save_output(_PROGRESS_SECONDS)

    def never_ran(self, update: CardUpdate) -> bytes:
        return self._close(update)

    def suspended(self, update: CardUpdate) -> bytes:
        """An open card would hold back the answer, and a closed one would claim an outcome."""
        card = update.card
        self._open.pop(card.id, None)
        return self._frames([items.no_call(card), items.no_output(card)], update.choice)

    def question(self, event: Question) -> bytes:
        # Open WebUI does not ask if the reply has another call for it.
        if self._can_ask and not self._client_calls:
            self._asking, self.prompt = approvals.call_for(event.card), ""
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

    def _keep_open(self, update: CardUpdate) -> bytes:
        """The output comes last, so that the browser never has it beside its call."""
        card, choice = update.card, update.choice
        saved, output = items.call(card, self.label(card), closed=False), items.unfinished(card)
        shown = items.running(card, saved)
        before, _ = self._open.pop(card.id, (None, None))
        self._open[card.id] = saved, shown
        self._unsaved.pop(card.id, None)
        out = self._leave_fence(choice) if update.new else b""
        if saved != before:
            out += self._frames([items.no_output(card), saved] if before else [saved], choice)
            out += self._in_browser([shown])
        return out + self._frames([output], choice)

    def _close(self, update: CardUpdate) -> bytes:
        card, choice = update.card, update.choice
        call = items.call(card, self.label(card), closed=True)
        outputs, notes = items.outputs(card), items.notes(card)
        # In the other order, a call that has worked would flash red, and one that has failed green.
        worked = self._open.pop(card.id, None) and card.state == "success"
        changed = [*outputs, call] if worked else [call, *outputs]
        closer = self._leave_fence(choice) if update.new or notes else b""
        return closer + self._frames(changed + notes, choice)

    def _save_output(self, seconds_passed: float) -> bytes:
        """After an approval each save makes the running cards flash red, so saves are spaced."""
        self._since_saving += seconds_passed
        if not self._unsaved or (self._resumed and self._since_saving < _SAVE_SECONDS):
            return b""
        updates = [update for update in self._unsaved.values() if update.card.id in self._open]
        self._unsaved, self._since_saving = {}, 0
        return b"".join(self._frames([items.unfinished(u.card)], u.choice) for u in updates)

    def _leave_fence(self, choice: int) -> bytes:
        """The text on each side of an item is rendered apart, so no fence stays open across it."""
        return self.insert(self.pages[choice].leave_fence(), choice)

    def _still_running(self) -> bytes:
        calls, room = [], _MOST_REPEATED
        for _, shown in reversed(self._open.values()):
            calls.append(shown)
            if (room := room - _ITEM_CHARS - len(shown["name"]) - len(shown["arguments"])) < 0:
                break
        return self._in_browser(calls) if calls else b""

    def _in_browser(self, calls: list[Json]) -> bytes:
        """The browser replaces the items that have these ids."""
        data = {"type": "response.completed", "response": {"output": calls}}
        return self.frame({}, event={"type": "response:completion", "data": data})

    def _frames(self, changed: list[Json], choice: int) -> bytes:
        return b"".join(
            self.frame(
                {}, choice, type="response.output_item.added", output_index=_APPEND, item=item
            )
            for item in changed
        )
