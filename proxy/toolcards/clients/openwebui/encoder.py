"""Native cards in Open WebUI.

Open WebUI keeps a reply as a list of output items. It takes a chat chunk with the `type` of a
Responses event for a change to that list: a new item id is appended, and a known one is replaced.
When the stream ends it runs every call that has no output item and asks the model again, so every
card is given one, however the reply ends.
"""

from toolcards.clients.inserting import InsertingEncoder
from toolcards.jsontext import Json, as_text, well_formed
from toolcards.model.cards import FINAL, Card
from toolcards.model.events import CallDelta, CardUpdate, End, Failure
from toolcards.protocols import sse
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.openai_chat.encoder import call_entry

# An index past the end of the list appends, and only Open WebUI knows how long the list is.
_APPEND = 1_000_000
_LONG_RESULT = 4096
_DROPPED = "The result is over Open WebUI's CHAT_STREAM_RESPONSE_CHUNK_MAX_BUFFER_SIZE."


class OpenWebUiEncoder(InsertingEncoder):
    writes_calls = True

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options)
        # The call item last sent for each card that is still open.
        self._open: dict[str, Json] = {}
        self._client_calls: list[CallDelta] = []

    def card(self, update: CardUpdate) -> bytes:
        return self._write(update, closing=update.card.state in FINAL)

    def never_ran(self, update: CardUpdate) -> bytes:
        return self._write(update, closing=True)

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
        calls = [] if end.cut_short else self._client_calls
        frames = [self.frame({"tool_calls": [call_entry(call)]}, call.choice) for call in calls]
        return b"".join(frames) + super().end(end)

    def amend(self, choice: Json) -> Json:
        choice = super().amend(choice)
        if choice.get("finish_reason") == "tool_calls" and not self._client_calls:
            return {**choice, "finish_reason": "stop"}
        return choice

    def failure(self, failure: Failure) -> bytes:
        # Open WebUI reports the error frame, and its outlet filters for API callers wait for DONE.
        return super().failure(failure) + sse.DONE

    def _write(self, update: CardUpdate, *, closing: bool) -> bytes:
        card, choice = update.card, update.choice
        call = _call(card, closing=closing)
        items = [] if self._open.pop(card.id, None) == call else [call]
        if closing:
            # A line over Open WebUI's size limit is dropped, and its call would then be run.
            if len(card.outcome) > _LONG_RESULT:
                items.append(_output(card, _DROPPED, call["status"]))
            items.append(_output(card, card.outcome, call["status"]))
        else:
            self._open[card.id] = call
            # An unseen slot for the result. A call apart from its result drops out of the history.
            if update.new:
                items.append({"type": "pending_tool_result", "id": f"fco_{card.id}"})
        # The text on each side of a card is rendered apart, so a fence cannot stay open across it.
        closer = self.insert(self.pages[choice].leave_fence(), choice) if update.new else b""
        return closer + b"".join(
            self.frame(
                {}, choice, type="response.output_item.added", output_index=_APPEND, item=item
            )
            for item in items
        )


def _call(card: Card, *, closing: bool) -> Json:
    """`status` is that of the arguments: "completed" spins as executing until there is an output.

    "pending" would offer a button that runs the call, and "incomplete" gets a green tick.
    """
    if closing:
        status = "completed" if card.state == "success" else "failed"
    else:
        status = "completed" if card.state == "running" else "in_progress"
    return {
        "type": "function_call",
        "id": f"fc_{card.id}",
        "call_id": card.id,
        "name": well_formed(card.name),
        "arguments": as_text(card.input),
        "status": status,
    }


def _output(card: Card, text: str, status: str) -> Json:
    return {
        "type": "function_call_output",
        "id": f"fco_{card.id}",
        "call_id": card.id,
        # A plain string here breaks the chat for good, and half a surrogate pair loses the frame.
        "output": [{"type": "input_text", "text": well_formed(text)}],
        "status": status,
    }
