"""A run of an AG-UI agent.

A result has no failure flag. pydantic-ai and Agno say so in the event after it, so a result is held
until then. LangGraph's adapter says so in snapshots, and may send no result at all.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from toolcards.jsontext import (
    Json,
    integer,
    load_object,
    loads,
    member,
    objects,
    string,
    well_formed,
)
from toolcards.model.events import Event, Failure, ReasoningDelta, Usage
from toolcards.protocols.ag_ui import NAME
from toolcards.protocols.agent_decoder import AgentDecoder
from toolcards.protocols.decoder import DecoderOptions, parse_frame, reported
from toolcards.protocols.interrupts import Subagents, read_interrupt, show_question

AGNO = "agno"
_REASONING = (
    "REASONING_MESSAGE_CONTENT",
    "REASONING_MESSAGE_CHUNK",
    "THINKING_TEXT_MESSAGE_CONTENT",
)
# What Agno says when it pauses, unless its model has said something.
_NOT_AN_APPROVAL = re.compile(r"I have tools to execute, but .*(user input|external execution)")


class _Text(Struct, gc=False, rename="camel"):
    """An event with text and nothing else that the proxy needs to see."""

    type: str
    message_id: str
    delta: str
    subagent_run_id: None = None


_decode_text = msgspec.json.Decoder(_Text).decode


@dataclass
class _Call:
    name: str
    parent_id: str
    # LangGraph's adapter drops the arguments that come in one chunk with the name.
    dropped: str
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        sent = "".join(self.pieces)
        return self.dropped + sent if self.dropped and load_object(sent) is None else sent


class RunDecoder(AgentDecoder):
    """The handle has the ids of the turn's messages, since some servers merge a history by id."""

    dialect = NAME

    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._arriving: dict[str, _Call] = {}
        # The call that comes in chunks, which any other event ends.
        self._chunked = ""
        self._held: tuple[str, Any] | None = None
        self._graph_subagents = Subagents(self.running)
        self._parents: dict[str, str] = {}
        self._message = self._last_text = ""
        self._streamed: set[str] = set()
        # When Agno pauses, it sends the run's text again as a new message.
        self._said_by_agno: list[str] = []

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        if self.prose.message and not (self._held or self._chunked):
            try:
                text = _decode_text(data)
            except (ValueError, RecursionError):
                pass
            else:
                if text.type == "TEXT_MESSAGE_CONTENT" and text.message_id == self.prose.message:
                    return self.text(text.message_id, text.delta)
        if (event := parse_frame(data)) is None:
            return self.unreadable(data)
        events = self.start() + self._settle(event)
        events += self._read_event(string(event, "type"), event)
        self.holding = self._held is not None
        return events

    def text(self, message: str, text: str) -> list[Event]:
        if self.handle.get("server") == AGNO:
            if message != self.prose.message and text == "".join(self._said_by_agno):
                return []
            self._said_by_agno.append(text)
        return super().text(message, text)

    def release(self) -> list[Event]:
        return self._release(failed=False)

    def close(self, failure: Failure | None = None) -> list[Event]:
        return self.release() + super().close(failure)

    def _settle(self, event: Json) -> list[Event]:
        """What this event says of the one before it."""
        events: list[Event] = []
        goes_on = event.get("type") == "TOOL_CALL_CHUNK"
        if self._chunked and not (goes_on and event.get("toolCallId") in (None, self._chunked)):
            events, self._chunked = self._end_arguments(self._chunked), ""
        return events + self._release(failed=_reports_failure(event, self._held, self.handle))

    def _release(self, *, failed: bool) -> list[Event]:
        held, self._held, self.holding = self._held, None, False
        return self.result(*held, "error" if failed else "done") if held else []

    def _read_event(self, kind: str, event: Json) -> list[Event]:
        call_id = string(event, "toolCallId")
        match kind:
            case "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK":
                return self._read_text(event)
            case _ if kind in _REASONING and self._parent(event) is None:
                return [ReasoningDelta(well_formed(string(event, "delta")))]
            case "TOOL_CALL_START":
                self._begin_call(call_id, event)
            case "TOOL_CALL_CHUNK" | "TOOL_CALL_ARGS":
                if kind == "TOOL_CALL_CHUNK" and call_id and call_id != self._chunked:
                    self._chunked = call_id
                    self._begin_call(call_id, event)
                return self._add_arguments(call_id or self._chunked, string(event, "delta"))
            case "TOOL_CALL_END":
                return self._end_arguments(call_id)
            case "TOOL_CALL_RESULT":
                return self._read_result(call_id, event)
            case "SUBAGENT_STARTED":
                self._parents[string(event, "subagentRunId")] = string(event, "parentToolCallId")
            case "RAW":
                return self._read_raw(event)
            case "STATE_SNAPSHOT":
                return self._read_results(self._new(member(event, "snapshot").get("messages")))
            case "MESSAGES_SNAPSHOT":
                return self._read_snapshot(self._new(event.get("messages")))
            case "CUSTOM" if event.get("name") == "on_interrupt":
                self.handle["graph"] = True
                interrupt_id = string(member(event, "rawEvent"), "id")
                return read_interrupt(self, interrupt_id, event.get("value"))
            case "RUN_FINISHED":
                return self._finish(event)
            case "RUN_ERROR":
                error = {key: event[key] for key in ("message", "code") if event.get(key)}
                return self.close(reported(error or "The run failed."))
        return []

    def _parent(self, event: Json) -> str | None:
        """None for the agent itself, and empty for a sub-agent whose call is not known."""
        if run_id := string(event, "subagentRunId"):
            return self._parents.get(run_id, "")
        raw = member(event, "rawEvent")
        origin = member(raw, "metadata") if string(raw, "event").startswith("on_chat") else {}
        namespace = string(origin, "langgraph_checkpoint_ns")
        return self._graph_subagents.parent(namespace, string(origin, "lc_tool_call_id"))

    def _read_text(self, event: Json) -> list[Event]:
        text, parent = string(event, "delta"), self._parent(event)
        if parent is not None:
            return [self.prose.of_subagent(parent, text)] if parent in self.running else []
        self._message, self._last_text = string(event, "messageId") or self._message, text
        self.handle["closing"] = self._message
        self._streamed.add(self._message)
        return self.text(self._message, text)

    def _begin_call(self, call_id: str, event: Json) -> None:
        chunk = member(member(member(event, "rawEvent"), "data"), "chunk")
        own = (one for one in objects(chunk.get("tool_call_chunks")) if one.get("id") == call_id)
        name, dropped = string(event, "toolCallName"), string(next(own, {}), "args")
        self._arriving[call_id] = _Call(name, self._parent(event) or "", dropped)
        self._note_id("said", call_id, string(event, "parentMessageId"))

    def _add_arguments(self, call_id: str, piece: str) -> list[Event]:
        """Agno sends them in one piece, and their end only once the call has run."""
        if not (call := self._arriving.get(call_id)):
            return []
        call.pieces += [] if piece == "null" and not call.pieces else [piece]
        whole = not call.pieces or (len(call.pieces) == 1 and load_object(piece) is not None)
        return self.call(call_id, call.name, call.arguments, call.parent_id) if whole else []

    def _end_arguments(self, call_id: str) -> list[Event]:
        call = self._arriving.pop(call_id, None)
        return self.call(call_id, call.name, call.arguments, call.parent_id) if call else []

    def _read_result(self, call_id: str, event: Json) -> list[Event]:
        content = event.get("content")
        if self.handle.get("server") == AGNO and isinstance(content, str) and content[:1] == '"':
            with suppress(ValueError):
                content = loads(content)
        self._note_id("results", call_id, string(event, "messageId"))
        self._held = call_id, content
        return self._end_arguments(call_id)

    def _note_id(self, kind: str, call_id: str, message_id: str) -> None:
        if message_id:
            self.handle.setdefault(kind, {})[call_id] = message_id

    def _read_raw(self, event: Json) -> list[Event]:
        raw = member(event, "event")
        if event.get("source") == AGNO:
            self.handle["server"] = AGNO
            if string(raw, "event").endswith("ModelRequestCompleted"):
                keys = "input_tokens", "output_tokens", "cache_read_tokens"
                return [self.count(*(integer(raw, key) for key in keys))]
        elif raw.get("event") == "on_tool_end":
            output = member(member(raw, "data"), "output")
            return self._read_results([output] if output.get("status") == "error" else [])
        return []

    def _new(self, snapshot: Any) -> list[Json]:
        """Those of a snapshot that follow the request's own."""
        messages, sent = objects(snapshot), self.options.expected.earlier_messages
        last = (
            at + 1
            for at, message in enumerate(messages)
            if string(message, "id") in sent or _role(message) in ("user", "human")
        )
        return messages[max(last, default=0) :]

    def _read_results(self, messages: list[Json]) -> list[Event]:
        events: list[Event] = []
        for message in messages:
            if _role(message) == "tool":
                call_id = string(message, "toolCallId") or string(message, "tool_call_id")
                failed = message.get("error") or message.get("status") == "error"
                content = message.get("content") or message.get("error")
                self._note_id("results", call_id, string(message, "id"))
                events += self.result(call_id, content, "error" if failed else "done")
        return events

    def _read_snapshot(self, messages: list[Json]) -> list[Event]:
        """A graph's node can add a message that no model streamed."""
        ids = {string(message, "id") for message in messages}
        same_ids = not self._streamed or self._streamed & ids
        events: list[Event] = []
        for message in messages:
            message_id, calls = string(message, "id"), objects(message.get("toolCalls"))
            if _role(message) != "assistant" or message.get("subagentRunId"):
                events += self._read_results([message])
                continue
            if same_ids and message_id not in self._streamed:
                self._streamed.add(message_id)
                events += self.text(message_id, string(message, "content"))
            if not calls:
                self.handle["closing"] = message_id
            for call in calls:
                call_id, function = string(call, "id"), member(call, "function")
                if call_id not in self.handle.get("results", ()):
                    events += self.call(
                        call_id, string(function, "name"), function.get("arguments")
                    )
                self._note_id("said", call_id, message_id)
        return events

    def _finish(self, event: Json) -> list[Event]:
        events = [e for call_id in list(self._arriving) for e in self._end_arguments(call_id)]
        if usage := objects(event.get("usage")):
            self.usage = Usage()
            keys = "inputTokens", "outputTokens", "cachedInputTokens"
            events += [self.count(*(integer(one, key) for key in keys)) for one in usage][-1:]
        outcome = member(event, "outcome")
        if outcome.get("type") == "cancelled":
            return events + self.close(reported("The agent cancelled the run."))
        if not self.handle.get("graph"):
            for interrupt in objects(outcome.get("interrupts")):
                events += self._read_interrupt(interrupt)
        # Agno asks by ending the run with the call open. Only its words tell what it asks for.
        is_approval = not _NOT_AN_APPROVAL.match(self._last_text)
        if self.handle.get("server") == AGNO and is_approval:
            events += (e for call_id in self.unanswered() for e in self.ask(call_id))
        self.reason = "stop"
        return events + self.close()

    def _read_interrupt(self, interrupt: Json) -> list[Event]:
        interrupt_id, call_id = string(interrupt, "id"), string(interrupt, "toolCallId")
        if raw := member(member(interrupt, "metadata"), "langgraph").get("raw"):
            return read_interrupt(self, interrupt_id, raw)
        schema = member(interrupt, "responseSchema")
        interrupts = self.handle.setdefault("interrupts", [])
        is_open = call_id in self.running or call_id in self.for_client
        if is_open and (not schema or "approved" in member(schema, "properties")):
            interrupts.append({"id": interrupt_id, "call": call_id})
            return self.ask(call_id)
        interrupts.append({"id": interrupt_id, "schema": schema})
        question = string(interrupt, "message") or string(interrupt, "reason")
        takes_text = len(member(schema, "properties")) < 2
        return show_question(self, question if takes_text else {"question": question, **schema})


def _role(message: Json) -> str:
    return string(message, "role") or string(message, "type")


def _reports_failure(event: Json, held: tuple[str, Any] | None, handle: Json) -> bool:
    if not held:
        return False
    raw = member(event, "event")
    if string(raw, "event").endswith("ToolCallError"):
        return member(raw, "tool").get("tool_call_id") == held[0]
    notes = member(load_object(string(event, "encryptedValue")) or {}, "pydantic_ai")
    is_its_message = event.get("entityId") == member(handle, "results").get(held[0])
    return is_its_message and notes.get("outcome") not in (None, "success")
