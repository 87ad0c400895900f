"""Native cards in Open WebUI.

Open WebUI keeps a reply as a list of output items. It takes a chat chunk with the `type` of a
Responses event for a change to that list: a new item id is appended, and a known one is replaced.
When the stream ends it runs every call that has no output item and asks the model again, so every
card is given one, however the reply ends.
"""

from collections import defaultdict

from toolcards.clients.markdown import MarkdownWriter
from toolcards.jsontext import Json, as_text, member, objects, string, well_formed, without
from toolcards.model.cards import FINAL, Card
from toolcards.model.events import CardUpdate, End, Failure, Passthrough
from toolcards.model.request import ChatRequest, Incoming
from toolcards.protocols import sse
from toolcards.protocols.encoder import Setting, View, Writer
from toolcards.protocols.openai_chat.chunks import NativeCalls, index_of
from toolcards.protocols.openai_chat.encoder import InsertingWriter

# Set on the connection to the placeholder `{{TASK}}`, which is empty for a turn of the chat.
TASK_HEADER = "X-OpenWebUI-Task"
# How its default task prompts begin. `### Task:` alone also begins a turn with retrieved context.
_TASK_OPENINGS = (
    "### Task:\nGenerate a concise",
    "### Task:\nGenerate 1-3 broad tags",
    "### Task:\nGenerate a detailed prompt",
    "### Task:\nPredict 3-5 useful",
    "### Task:\nAnalyze the chat history",
    "### Task:\nYou are an autocompletion system",
    "### Task:\nSummarize the conversation history",
    "Your task is to reflect the speaker's",
    "Review the completed conversation turn",
    "Available Tools: [",
)
_TEMPORARY_CHATS = ("temporary:", "local:")
# An index past the end of the list appends, and only Open WebUI knows how long the list is.
_APPEND = 1_000_000
_LONG_RESULT = 4096
_DROPPED = "The result is over Open WebUI's CHAT_STREAM_RESPONSE_CHUNK_MAX_BUFFER_SIZE."


class OpenWebUiWriter(InsertingWriter):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        # The call item last sent for each card that is still open.
        self._open: dict[str, Json] = {}
        self._client_calls: defaultdict[int, NativeCalls] = defaultdict(NativeCalls)

    def card(self, update: CardUpdate) -> bytes:
        return self._write(update, closing=update.card.state in FINAL)

    def never_ran(self, update: CardUpdate) -> bytes:
        return self._write(update, closing=True)

    def other(self, event: Passthrough) -> bytes:
        """Keeps back the calls that Open WebUI is to run, which it does only at the end anyway.

        It would run half a call from a reply that then fails, and a card that comes between a call
        and its result takes both out of the history.
        """
        whole = event.chunk or {}
        choices = objects(whole.get("choices"))
        if not any(member(choice, "delta").get("tool_calls") for choice in choices):
            return super().other(event)
        rest = []
        for choice in choices:
            delta = member(choice, "delta")
            for call in objects(delta.get("tool_calls")):
                self._client_calls[index_of(choice)].add(call)
            rest.append({**choice, "delta": without(delta, "tool_calls")})
        return sse.encode({**whole, "choices": rest})

    def end(self, end: End) -> bytes:
        # The finish chunk may hold the last piece of a call, so it is read first.
        ending = super().end(end)
        if end.failure:
            return ending
        calls = [
            self.frame({"tool_calls": [{**call, "index": index}]}, choice)
            for choice, held in self._client_calls.items()
            for index, call in enumerate(held.whole())
        ]
        return b"".join(calls) + ending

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


class OpenWebUiView(View):
    name = "openwebui"

    def read(self, incoming: Incoming) -> ChatRequest:
        request = super().read(incoming)
        task = incoming.headers.get(TASK_HEADER.lower())
        unfilled = task is None or task.startswith("{{")
        request.task = _looks_like_task(request) if unfilled else bool(task)
        # All the temporary chats of a browser tab have one id, and would share a backend session.
        if request.conversation.startswith(_TEMPORARY_CHATS):
            request.conversation = ""
        return request

    def writer(self, request: ChatRequest, setting: Setting) -> Writer:
        return OpenWebUiWriter(setting) if request.stream else MarkdownWriter(setting)


def _looks_like_task(request: ChatRequest) -> bool:
    messages = request.body["messages"]
    return (
        not (request.stream or request.body.get("tools"))
        and [message["role"] for message in messages if message["role"] != "system"] == ["user"]
        and any(string(message, "content").startswith(_TASK_OPENINGS) for message in messages)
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
