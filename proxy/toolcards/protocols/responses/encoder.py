"""A Responses stream out, written from scratch.

Everything in it follows from the request, the options and the events, so a replay of the same
events has the same ids and sequence numbers.
"""

from msgspec.structs import asdict

from toolcards.jsontext import Json, as_input, as_text, member, objects, present, string, without
from toolcards.model.cards import Card
from toolcards.model.events import (
    CallDelta,
    CardUpdate,
    Citation,
    End,
    Failure,
    Question,
    RefusalDelta,
    TextDelta,
    Usage,
)
from toolcards.model.request import Request
from toolcards.protocols import sse
from toolcards.protocols.encoder import WAITING, EncoderOptions
from toolcards.protocols.parts import Finish, Kind, PartsEncoder
from toolcards.protocols.responses import made
from toolcards.protocols.responses.items import ADDED, DONE
from toolcards.protocols.responses.load import ResponsesRequest

# The fields of a request that its response repeats.
_REPEATED = (
    *("instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "reasoning"),
    *("temperature", "text", "tool_choice", "tools", "top_p", "user"),
)
_MAY_HOLD_KEYS = ("authorization", "headers", "server_url")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# For each type of part: its events' stem, the stem of those that open and close it, and its field.
_PARTS = {
    "output_text": ("response.output_text", "response.content_part", "text"),
    "refusal": ("response.refusal", "response.content_part", "refusal"),
    "summary_text": ("response.reasoning_summary_text", "response.reasoning_summary_part", "text"),
}


class ResponseEncoder(PartsEncoder):
    """A card is an `mcp_call`. The protocol has no event for its live output."""

    def __init__(self, options: EncoderOptions, request: Request) -> None:
        super().__init__(options, request.call_ids())
        assert isinstance(request, ResponsesRequest)
        body, previous = request.body, request.previous_response or None
        self.id = f"resp_{self.token}"
        self._own = {"previous_response_id": previous, "background": request.background}
        # The response's fields, and its items as they stand.
        self.fields: Json = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        self.fields.update(present(**{key: body.get(key) for key in _REPEATED}))
        self.output: list[Json] = []
        self.citations: list[Json] = []
        self._sequence = 0
        self._ending: Json | None = None
        self._cut_short = self._refusing = False
        # The open part: its type, its item's index, how events name it, and its text.
        self._part, self._index = "", -1
        self._place: Json = {}
        self._pieces: list[str] = []
        self._length = 0
        # By card id, the index of each call that has not ended.
        self._calls: dict[str, int] = {}
        self._asked: set[str] = set()
        self._answered = {made.card_id(item) for item in objects(body.get("input"))}
        self._servers = {string(tool, "server_label") for tool in objects(body.get("tools"))}
        self._deltas: dict[int, list[CallDelta]] = {}

    def emit(self, kind: str, fields: Json) -> bytes:
        if not self.options.stream:
            return b""
        self._sequence += 1
        return sse.named({**fields, "type": kind, "sequence_number": self._sequence - 1})

    def add_item(self, item: Json) -> bytes:
        self.output.append(item)
        return self.emit(ADDED, {"output_index": len(self.output) - 1, "item": item})

    def end_item(self, index: int, item: Json) -> bytes:
        self.output[index] = item
        return self.emit(DONE, {"output_index": index, "item": item})

    def document(self) -> Json:
        if self._ending is None:  # what had arrived when the reply failed
            self._cut_short = True
            self.close_part()
        return self._response(self._ending or {"status": "failed"})

    def so_far(self) -> Json:
        response = self._response(self._ending or {"status": "in_progress", "usage": None})
        return {**response, "output": list(self.output)}

    def write_start(self) -> bytes:
        opening = {"response": self._response({"status": "in_progress", "usage": None})}
        return self.emit("response.created", opening) + self.emit("response.in_progress", opening)

    def text(self, event: TextDelta) -> bytes:
        if self._refusing and event.text:
            closed, self._refusing = self.close_part(), False
            return closed + super().text(event)
        return super().text(event)

    def refusal(self, event: RefusalDelta) -> bytes:
        closed, self._refusing = b"" if self._refusing else self.close_part(), True
        return closed + super().refusal(event)

    def citation(self, event: Citation) -> bytes:
        """It goes with the open message, or else with the next, or else with the last."""
        end = self._length if self.open_kind == "text" else 0
        span = {"start_index": max(0, end - event.chars), "end_index": end}
        self.citations.append(
            {"type": "url_citation", "url": event.url, "title": event.title, **span}
        )
        return b""

    def new_message(self) -> Json:
        return {"type": "message", "id": self._new_id("msg"), "role": "assistant"}

    def write_opening(self, kind: Kind) -> bytes:
        self._index, self._pieces, self._length = len(self.output), [], 0
        item: Json
        if kind == "reasoning":
            self._part, position = "summary_text", "summary_index"
            item = {"type": "reasoning", "id": self._new_id("rs"), "summary": []}
        else:
            self._part, position = "refusal" if self._refusing else "output_text", "content_index"
            item = {**self.new_message(), "status": "in_progress", "content": []}
        self._place = {"item_id": item["id"], "output_index": self._index, position: 0}
        opened = {**self._place, "part": self._whole_part([])}
        return self.add_item(item) + self.emit(f"{_PARTS[self._part][1]}.added", opened)

    def write_delta(self, kind: Kind, text: str) -> bytes:
        self._pieces.append(text)
        self._length += len(text)
        return self._about_text("delta", "delta", text)

    def write_closing(self, kind: Kind) -> bytes:
        cited: list[Json] = []
        if self._part == "output_text":
            cited, self.citations = self.citations, []
        item, part = self.output[self._index], self._whole_part(cited)
        if kind == "reasoning":
            item = {**item, "summary": [part]}
        else:
            status = "incomplete" if self._cut_short else "completed"
            item = self.finished_message({**item, "status": status, "content": [part]})
            if len(parts := objects(item["content"])) == 1:
                part = {**part, **parts[0]}
        _, stem, key = _PARTS[self._part]
        out = [
            self._annotate(self._place, at, one)
            for at, one in enumerate(objects(part.get("annotations")))
        ]
        out.append(self._about_text("done", key, part[key]))
        out.append(self.emit(f"{stem}.done", {**self._place, "part": part}))
        return b"".join([*out, self.end_item(self._index, item)])

    def finished_message(self, item: Json) -> Json:
        return item

    def card(self, update: CardUpdate) -> bytes:
        """A call that begins with its question needs no item but the request for approval."""
        card = update.card
        if card.approval == "asked" and card.id not in self._calls:
            return b""
        return super().card(update)

    def write_call(self, card: Card) -> bytes:
        self._calls[card.id] = len(self.output)
        out = self.add_item(self._call(card, "in_progress"))
        out += self.emit("response.mcp_call.in_progress", self._place_of(card))
        return out + self.write_changed_call(card)

    def write_changed_call(self, card: Card) -> bytes:
        self.output[self._calls[card.id]] = item = self._call(card, "in_progress")
        spelled = {**self._place_of(card), "arguments": item["arguments"]}
        return self.emit("response.mcp_call_arguments.done", spelled)

    def write_result(self, card: Card) -> bytes:
        out = b"" if card.id in self._calls else self.begin() + self.write_call(card)
        if card.state == "success":
            kind, item = "completed", {**self._call(card, "completed"), "output": card.outcome}
        else:
            error = {"type": "mcp_tool_execution_error", "content": card.outcome}
            status = "failed" if card.state == "error" else "incomplete"
            kind, item = "failed", {**self._call(card, status), "error": error}
        out += self.emit(f"response.mcp_call.{kind}", self._place_of(card))
        return out + self.end_item(self._calls.pop(card.id), item)

    def suspended(self, update: CardUpdate) -> bytes:
        """The SDKs refuse a response with an open item, so the next has a new one for the call."""
        card, out = update.card, b""
        if card.id in self._calls:
            waiting = {**self._call(card, "incomplete"), "output": WAITING}
            out = self.end_item(self._calls.pop(card.id), waiting)
        return out + (self._ask(card) if card.approval == "asked" else b"")

    def question(self, event: Question) -> bytes:
        return self._ask(event.card)

    def call_delta(self, event: CallDelta) -> bytes:
        self._deltas.setdefault(event.index, []).append(event)
        return b""

    def write_client_call(self, call_id: str, card: Card) -> bytes:
        index, item_id, arguments = len(self.output), self._new_id("fc"), self._arguments(card)
        item = {"type": "function_call", "id": item_id, "call_id": call_id, "name": card.name}
        place, stem = (
            {"item_id": item_id, "output_index": index},
            "response.function_call_arguments",
        )
        return (
            self.add_item({**item, "arguments": "", "status": "in_progress"})
            + self.emit(f"{stem}.delta", {**place, "delta": arguments})
            + self.emit(f"{stem}.done", {**place, "name": card.name, "arguments": arguments})
            + self.end_item(index, {**item, "arguments": arguments, "status": "completed"})
        )

    def end(self, end: End) -> bytes:
        self._cut_short = end.cut_short
        return self.begin() + self.close_part() + self._cite_late() + super().end(end)

    def write_finish(self, finish: Finish, end: End) -> bytes:
        self._ending = self.ending(finish, end)
        kind = f"response.{self._ending['status']}"
        return self.emit(kind, {"response": self._response(self._ending)})

    def ending(self, finish: Finish, end: End) -> Json:
        reason = _INCOMPLETE.get(finish)
        return {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "usage": self.usage and _usage(self.usage),
        }

    def write_failure(self, failure: Failure) -> bytes:
        """The SDKs raise only at an `error` event. Without it, a plain loop would just end."""
        own = failure.body or {}
        said = {"message": failure.message, "param": string(own, "param") or None}
        error = {"code": string(own, "code") or failure.code, **said}
        raised = self.emit("error", {**error, "error": {"type": "toolcards_error", **error, **own}})
        code = "rate_limit_exceeded" if failure.status == 429 else "server_error"
        status = "cancelled" if failure.code == "stopped" else "failed"
        self._ending = {"status": status, "error": {"code": code, "message": failure.message}}
        self._ending["usage"] = self.usage and _usage(self.usage)
        return raised + self.emit("response.failed", {"response": self._response(self._ending)})

    def _response(self, state: Json) -> Json:
        response = {
            "created_at": self.options.created,
            "model": self.model,
            **self.fields,
            "error": None,
            "incomplete_details": None,
            **state,
            **self._own,
            "id": self.id,
            "object": "response",
            "output": self.output,
        }
        response["tools"] = [without(tool, *_MAY_HOLD_KEYS) for tool in objects(response["tools"])]
        return response

    def _new_id(self, prefix: str) -> str:
        return made.item_id(prefix, self.token, len(self.output))

    def _whole_part(self, cited: list[Json]) -> Json:
        part = {"type": self._part, _PARTS[self._part][2]: "".join(self._pieces)}
        return {**part, "annotations": cited} if self._part == "output_text" else part

    def _about_text(self, step: str, key: str, text: str) -> bytes:
        fields = {**self._place, key: text}
        if self._part == "output_text":
            fields["logprobs"] = []
        return self.emit(f"{_PARTS[self._part][0]}.{step}", fields)

    def _annotate(self, place: Json, position: int, annotation: Json) -> bytes:
        fields = {**place, "annotation_index": position, "annotation": annotation}
        return self.emit("response.output_text.annotation.added", fields)

    def _cite_late(self) -> bytes:
        """An empty message at the end would count as the answer, so it is the last resort."""
        if not self.citations:
            return b""
        for index, item in reversed(list(enumerate(self.output))):
            if item.get("type") == "message" and (parts := objects(item.get("content"))):
                if parts[0].get("type") != "output_text":
                    continue
                known = objects(parts[0].get("annotations"))
                place = {"item_id": item.get("id"), "output_index": index, "content_index": 0}
                first = {**parts[0], "annotations": [*known, *self.citations]}
                self.output[index] = {**item, "content": [first, *parts[1:]]}
                numbered = enumerate(self.citations, len(known))
                return b"".join(self._annotate(place, at, one) for at, one in numbered)
        self._refusing = False
        return self.open_part("text") + self.close_part()

    def _tool(self, card: Card) -> Json:
        kind, label, name = (*card.name.split("__", 2), "", "")[:3]
        if not (kind == "mcp" and name and label and label in self._servers - {made.LABEL}):
            label, name = made.LABEL, card.name
        return {"server_label": label, "name": name, "arguments": as_text(card.input)}

    def _call(self, card: Card, status: str) -> Json:
        answered = card.approval in ("allowed", "denied") and card.id in self._answered
        more = present(
            summary=card.display(self.options.styles).summary,
            parent=card.parent,
            attachments=[asdict(file) for file in card.attachments] or None,
            outcome_known=card.outcome_known if card.state == "success" else None,
        )
        return {
            "type": "mcp_call",
            "id": card.id,
            **self._tool(card),
            "status": status,
            "approval_request_id": made.approval_id(card.id) if answered else None,
            "output": None,
            "error": None,
            "toolcards": more,
        }

    def _place_of(self, card: Card) -> Json:
        return {"item_id": card.id, "output_index": self._calls[card.id]}

    def _ask(self, card: Card) -> bytes:
        if card.id in self._asked:
            return b""
        self._asked.add(card.id)
        item = {"type": "mcp_approval_request", "id": made.approval_id(card.id), **self._tool(card)}
        out = self.begin() + self.close_part() + self.add_item(item)
        return out + self.end_item(len(self.output) - 1, item)

    def _arguments(self, card: Card) -> str:
        """The model's own text, which need not be JSON."""
        for index, deltas in self._deltas.items():
            text = "".join(delta.arguments for delta in deltas)
            if text.strip() and as_input(text) == card.input:
                del self._deltas[index]
                return text
        return as_text(card.input)


def lost_frame(message: str, position: int) -> bytes:
    error = {"code": "server_error", "message": message, "param": None}
    return sse.named({**error, "error": error, "type": "error", "sequence_number": position})


def _usage(usage: Usage) -> Json:
    counts, given, output = usage.public(), usage.input_tokens or 0, usage.output_tokens or 0
    thought = member(counts, "completion_tokens_details").get("reasoning_tokens") or 0
    return {
        "input_tokens": given,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens or 0,
            "cache_write_tokens": 0,
        },
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": thought},
        "total_tokens": usage.total_tokens or given + output,
    }
