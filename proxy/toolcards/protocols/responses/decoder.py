"""A reply from a Responses backend. Hermes lists its items in another order than they happened in,
so cards are anchored by the order of events."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from toolcards.jsontext import (
    Json,
    integer,
    load_object,
    member,
    objects,
    string,
    well_formed,
    without,
)
from toolcards.model.events import (
    Citation,
    Event,
    Failure,
    ProviderData,
    ReasoningDelta,
    RefusalDelta,
    Usage,
)
from toolcards.protocols.agent_decoder import AgentDecoder
from toolcards.protocols.decoder import DecoderOptions, parse_frame, reported
from toolcards.protocols.responses import NAME
from toolcards.protocols.responses.items import call_id_of, input_of, name_of, outcome_of

_REASONING = ("reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta")
_ENDINGS = ("completed", "incomplete", "failed", "done", "cancelled")
# The event that has a call's whole input before the call has run, and the field that it is in.
_INPUT_EVENTS = {"mcp_call_arguments.done": "arguments", "code_interpreter_call_code.done": "code"}


class _Text(Struct, gc=False):
    type: str
    output_index: int
    delta: str


_decode_text = msgspec.json.Decoder(_Text).decode


class ResponseDecoder(AgentDecoder):
    """Items go by their index, since some backends give one another id in each event."""

    dialect = NAME

    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._added: dict[int, Json] = {}
        self._streamed: set[int] = set()
        self._message = -1
        self._any_done = False
        self._chains = True
        self._cited: set[str] = set()
        self._reasoning_at: tuple[object, object] | None = None
        self._encrypted: list[Json] = []

    def read_headers(self, headers: Mapping[str, str]) -> None:
        if "x-hermes-session-id" in headers and not self.handle.get("hermes"):
            # The request did not open its chain as Hermes needs, so the next one starts anew.
            self.handle["hermes"], self._chains = True, False

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        try:
            text = _decode_text(data)
        except (ValueError, RecursionError):
            pass
        else:
            if text.type == "response.output_text.delta" and text.output_index == self._message:
                return self.text(str(self._message), text.delta)
        if (event := parse_frame(data)) is None:
            return self.unreadable(data)
        kind, response = (string(event, "type") or name), member(event, "response")
        if kind in ("error", "response.error") or (not kind and event.get("error")):
            return self.close(
                reported(event.get("error") or without(event, "type", "sequence_number"))
            )
        events = self.start(string(response, "id"), string(response, "model"))
        return events + self._read_event(kind.removeprefix("response."), event)

    def read_document(self, reply: Json) -> list[Event]:
        if not isinstance(reply.get("output"), list):
            return super().read_document(reply)
        return self.start(string(reply, "id"), string(reply, "model")) + self._finish(reply, "")

    def close(self, failure: Failure | None = None) -> list[Event]:
        # A reasoning model wants its reasoning back with the results of its calls.
        kept = [ProviderData(NAME, item) for item in self._encrypted if self.for_client]
        return [*kept, *super().close(failure)]

    def _read_event(self, kind: str, event: Json) -> list[Event]:
        index, item = integer(event, "output_index") or 0, member(event, "item")
        if kind in ("output_text.delta", "refusal.delta", *_REASONING):
            self._streamed.add(index)
        match kind:
            case "output_text.delta":
                self._message = index
                return self.text(str(index), string(event, "delta"))
            case "refusal.delta":
                return [RefusalDelta(well_formed(string(event, "delta")))]
            case _ if kind in _REASONING:
                return self._reason((index, event.get("summary_index")), string(event, "delta"))
            case "output_text.annotation.added":
                return self._cite([member(event, "annotation")])
            case "output_item.added":
                return self._begin_item(index, item)
            case _ if kind in _INPUT_EVENTS and index in self._added:
                key = _INPUT_EVENTS[kind]
                return self._announce({**self._added[index], key: event.get(key)})
            case "output_item.done":
                self._any_done = True
                return self._read_item(index, item)
            case _ if kind in _ENDINGS:
                return self._finish(member(event, "response"), kind)
        return []

    def _begin_item(self, index: int, item: Json) -> list[Event]:
        """A card opens when its input is known. Hermes ends a call's item only after running it."""
        kind = string(item, "type")
        self._added[index] = item if kind.endswith("_call") else {}
        whole = kind == "function_call" and load_object(string(item, "arguments"))
        return self._announce(item) if whole or kind == "image_generation_call" else []

    def _announce(self, item: Json) -> list[Event]:
        hosted = item.get("type") != "function_call"
        return self.call(call_id_of(item), name_of(item), input_of(item), hosted=hosted)

    def _read_item(self, index: int, item: Json) -> list[Event]:
        kind, first = string(item, "type"), self._added.pop(index, {})
        if kind == "message":
            return self._read_message(index, item)
        if kind == "reasoning":
            if item.get("encrypted_content"):
                self._encrypted.append(without(item, "id", "status"))
            parts = (*objects(item.get("summary")), *objects(item.get("content")))
            text = "" if index in self._streamed else "\n\n".join(string(p, "text") for p in parts)
            return self._reason((index, None), text)
        if kind == "mcp_approval_request":
            return self._announce(item) + self.ask(call_id_of(item))
        if kind.endswith("_output"):
            return self._end_call(item)
        if not (kind.endswith("_call") or (kind == "mcp_list_tools" and item.get("error"))):
            return []
        item = {**item, "id": first.get("id") or item.get("id")}
        if item.get("status") == "incomplete" and kind == "function_call":
            self.for_client.pop(call_id_of(item), None)
            return []
        # A call that has an id of its own gets its result in another item.
        return self._announce(item) + ([] if item.get("call_id") else self._end_call(item))

    def _end_call(self, item: Json) -> list[Event]:
        content, state, known = outcome_of(item)
        return self.result(call_id_of(item), content, state, known=known)

    def _read_message(self, index: int, item: Json) -> list[Event]:
        events: list[Event] = []
        for part in objects(item.get("content")):
            if index not in self._streamed and (refusal := string(part, "refusal")):
                events.append(RefusalDelta(well_formed(refusal)))
            elif index not in self._streamed:
                events += self.text(str(index), string(part, "text"))
            events += self._cite(objects(part.get("annotations")))
        return events

    def _reason(self, place: tuple[object, object], text: str) -> list[Event]:
        if not text:
            return []
        follows, self._reasoning_at = self._reasoning_at not in (None, place), place
        return [ReasoningDelta(well_formed(f"\n\n{text}" if follows else text))]

    def _cite(self, annotations: list[Json]) -> list[Event]:
        events: list[Event] = []
        for annotation in annotations:
            if (url := well_formed(string(annotation, "url"))) and url not in self._cited:
                self._cited.add(url)
                events.append(Citation(url, well_formed(string(annotation, "title"))))
        return events

    def _finish(self, response: Json, ending: str) -> list[Event]:
        events: list[Event] = []
        for index, item in enumerate(() if self._any_done else objects(response.get("output"))):
            events += self._read_item(index, item)
        if counts := member(response, "usage"):
            events.append(_usage(counts))
        status = string(response, "status") or ending
        if response.get("error") or status not in ("completed", "incomplete", "done", ""):
            error = response.get("error") or f"The response ended with the status {status!r}."
            return events + self.close(reported(error))
        cause = member(response, "incomplete_details").get("reason")
        cut = "content_filter" if cause == "content_filter" else "length"
        self.reason = cut if status == "incomplete" else "stop"
        # The backend refuses to go on from a call that has no result.
        dangling = (self.unanswered() and "open" not in self.handle) or (
            self.for_client and self.reason != "stop"
        )
        kept = self._chains and response.get("store") is not False and not dangling
        self.handle["response"] = string(response, "id") if kept else ""
        return events + self.close()


def _usage(counts: Json) -> Usage:
    cached = integer(member(counts, "input_tokens_details"), "cached_tokens")
    usage = Usage(
        input_tokens=integer(counts, "input_tokens"),
        output_tokens=integer(counts, "output_tokens"),
        total_tokens=integer(counts, "total_tokens"),
        cached_tokens=cached,
    )
    if details := member(counts, "output_tokens_details"):
        return msgspec.structs.replace(
            usage, original={**usage.public(), "completion_tokens_details": details}
        )
    return usage
