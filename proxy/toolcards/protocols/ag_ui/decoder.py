"""A run of an AG-UI agent.

These are left out. `STEP_*` name the agent's inner stages, and `RUN_STARTED`, `REASONING_START`
and the ends of reasoning only frame other events. `RAW`, `CUSTOM` and an event's `metadata` are
outside the protocol, and are read only where a known server needs it. The state is for the agent's
own front end, so it is kept for a resume and not shown. `pendingToolCallIds` repeats which calls
have no result.
"""

from typing import Any

import msgspec
from msgspec import Struct

from toolcards.jsontext import Json, load_object, member, objects, string, well_formed, without
from toolcards.model.events import CallUpdate, Event, Failure, ReasoningDelta, Usage
from toolcards.protocols.ag_ui import NAME, servers
from toolcards.protocols.ag_ui.cards import CardDecoder, graph_origin, role_of
from toolcards.protocols.ag_ui.memory import patched
from toolcards.protocols.ag_ui.servers import AGNO
from toolcards.protocols.ag_ui.texts import Texts
from toolcards.protocols.decoder import DecoderOptions, parse_frame, reported
from toolcards.protocols.graph_nodes import is_middleware
from toolcards.protocols.interrupts import as_block


class _Text(Struct, gc=False, rename="camel"):
    """An event with text and nothing else that the proxy needs to see."""

    type: str
    message_id: str
    delta: str
    subagent_run_id: None = None


_decode_text = msgspec.json.Decoder(_Text).decode


class RunDecoder(CardDecoder):
    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self._texts = Texts()
        # For each message, what `parent` gave when it began. It is empty for one that is not shown.
        self._owners: dict[str, str | None] = {}
        # The message that a chunk without an id continues, for each sub-agent.
        self._latest: dict[str, str] = {}
        self._last_message = self._last_text = ""

    def read_frame(self, name: str, data: bytes, frame: bytes | None) -> list[Event]:
        if self.prose.message and not self.holding:
            try:
                text = _decode_text(data)
            except (ValueError, RecursionError):
                pass
            else:
                if text.type == "TEXT_MESSAGE_CONTENT" and text.message_id == self.prose.message:
                    events = self.text(
                        text.message_id, self._texts.add(text.message_id, text.delta)
                    )
                    self.holding = self._texts.holding
                    return events
        if (event := parse_frame(data)) is None:
            return self.unreadable(data)
        events = self.start() + self.settle(event)
        events += self._read_event(string(event, "type"), event)
        waits = self.held or self.arrivals.changed or self._texts.holding
        self.holding = bool(waits) and not self.ended
        return events

    def release(self) -> list[Event]:
        self.holding = False
        return self.settle({}) + self.show(self.arrivals.whole())

    def close(self, failure: Failure | None = None) -> list[Event]:
        events = self._release_text() + self.release()
        if failure and failure.code != "upstream_error":
            # AG-UI cannot cancel a run, and some servers go on when the connection has closed.
            events += (
                CallUpdate(dialect=NAME, state="interrupted", tool_use_id=key, outcome_known=False)
                for key in self.running
            )
        self.memory.place_thoughts("")
        if failure or not ("open" in self.handle or self.for_client):
            self.handle.pop("input", None)
        elif isinstance(state := self.memory.state, dict) and self.handle.get("graph"):
            self.memory.set_state(without(state, "messages"))  # they go as the run's messages
        return events + super().close(failure)

    def _read_event(self, kind: str, event: Json) -> list[Event]:
        match kind:
            case "TEXT_MESSAGE_START" | "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK":
                return self._read_text(event)
            case "TEXT_MESSAGE_END":
                self._texts.ended.add(string(event, "messageId"))
                return self._release_text()
            case "REASONING_ENCRYPTED_VALUE":
                self.memory.note_encrypted(string(event, "entityId"), event)
            case (
                "REASONING_MESSAGE_START" | "REASONING_MESSAGE_CONTENT" | "REASONING_MESSAGE_CHUNK"
            ):
                if self._owner(string(event, "messageId"), event) is None:
                    self.memory.think(string(event, "messageId"), string(event, "delta"))
                    return _thought(string(event, "delta"))
            case "THINKING_TEXT_MESSAGE_CONTENT" if self.parent(event) is None:
                return _thought(string(event, "delta"))
            case _ if kind.startswith("TOOL_CALL_"):
                return self._release_text() + self.read_call(kind, event)
            case "SUBAGENT_STARTED" | "SUBAGENT_FINISHED" | "SUBAGENT_ERROR":
                return self.read_subagent(kind, event)
            case "ACTIVITY_SNAPSHOT" | "ACTIVITY_DELTA":
                return self.read_activity(string(event, "messageId"), event)
            case "STATE_SNAPSHOT":
                if not event.get("subagentRunId"):
                    self.memory.set_state(event.get("snapshot"))
                return self.read_results(self._new(member(event, "snapshot").get("messages")))
            case "STATE_DELTA" if not event.get("subagentRunId"):
                state = patched(self.memory.state, event.get("delta"), self.options.frame_bytes)
                self.memory.set_state(state)
            case "MESSAGES_SNAPSHOT":
                return self._read_snapshot(self._new(event.get("messages")))
            case "RAW":
                return self._read_raw(event)
            case "CUSTOM":
                return self._read_custom(event)
            case "RUN_FINISHED":
                return self._read_usage(event) + self._finish(event)
            case "RUN_ERROR":
                error = {key: event[key] for key in ("message", "code") if event.get(key)}
                return self._read_usage(event) + self.close(reported(error or "The run failed."))
        return []

    def _owner(self, message_id: str, event: Json) -> str | None:
        """Only a message's first event has to say whose it is."""
        if not message_id or message_id not in self._owners:
            origin = graph_origin(event)
            is_hidden = event.get("role") in ("user", "system", "developer") or is_middleware(
                string(origin, "langgraph_node"), origin.get("lc_internal_call")
            )
            self._owners[message_id] = "" if is_hidden else self.parent(event)
        return self._owners[message_id]

    def _read_text(self, event: Json) -> list[Event]:
        lane, text = string(event, "subagentRunId"), string(event, "delta")
        message_id = string(event, "messageId") or self._latest.get(lane) or self._last_message
        self._latest[lane] = self._last_message = message_id
        events = self.show(self.arrivals.whole())
        if (parent := self._owner(message_id, event)) is not None or not text:
            return events + self.say(message_id, text, parent)
        self.handle["closing"], self._last_text = message_id, text
        is_new = message_id not in self._texts.said
        if is_new and self.handle.get("server") == AGNO and text == self._texts.all():
            return events  # when Agno pauses, it sends the run's text again as a new message
        events += self._release_text(unless=message_id)
        return events + self.text(message_id, self._texts.add(message_id, text))

    def _release_text(self, unless: str | None = None) -> list[Event]:
        message_id, text = self._texts.release(unless)
        return self.text(message_id, text) if text else []

    def _read_raw(self, event: Json) -> list[Event]:
        raw = member(event, "event")
        if event.get("source") == AGNO:
            self.handle["server"] = AGNO
        if tokens := servers.tokens_of_request(event):
            return [self.count(*tokens)]
        if raw.get("event") == "on_tool_end":
            output = member(member(raw, "data"), "output")
            return self.read_results([output] if output.get("status") == "error" else [])
        return []

    def _read_custom(self, event: Json) -> list[Event]:
        if tokens := servers.tokens_of_run(event):
            self.usage = Usage()
            return [self.count(*tokens)]
        if event.get("name") != "on_interrupt":
            return []
        self.handle["graph"], raw = True, member(event, "rawEvent")
        schema = member(raw, "response_schema") or member(raw, "responseSchema")
        return self.interrupts.read_graphs(string(raw, "id"), event.get("value"), schema)

    def _read_usage(self, event: Json) -> list[Event]:
        """It has the whole run's counts, one entry for each model."""
        if not (usage := objects(event.get("usage"))):
            return []
        self.usage, keys = Usage(), ("inputTokens", "outputTokens", "cachedInputTokens")
        for counts in usage:
            tokens = servers.tokens(counts, *keys)
            self.counts_all &= None not in tokens[:2]
            self.count(*tokens)
        return [self.usage]

    def _new(self, snapshot: Any) -> list[Json]:
        """Those of a snapshot that follow the request's own."""
        messages, sent = objects(snapshot), self.options.expected.earlier_messages
        last = (
            at + 1
            for at, message in enumerate(messages)
            if string(message, "id") in sent or role_of(message) in ("user", "human")
        )
        return messages[max(last, default=0) :]

    def _read_snapshot(self, messages: list[Json]) -> list[Event]:
        """A server can add a message that no model streamed."""
        ids_match = any(string(message, "id") in self._texts.said for message in messages)
        events = self.show(self.arrivals.whole())
        for message in messages:
            message_id, role = string(message, "id"), role_of(message)
            self.memory.note_encrypted(message_id, message)
            if role == "activity":
                events += self.read_activity(message_id, message)
            elif role == "tool" or message.get("subagentRunId"):
                events += self.read_results([message])
            elif role == "assistant":
                content = string(message, "content")
                rest = self._texts.missing(message_id, content, ids_match=ids_match)
                events += self.text(message_id, rest) + self._read_calls(message_id, message)
            elif role == "reasoning" and not self.memory.knows_thought(message_id):
                events += self._read_thought(message_id, string(message, "content"))
        return events

    def _read_thought(self, message_id: str, text: str) -> list[Event]:
        """If reasoning was streamed, this is the same under another id."""
        if self.memory.has_streamed:
            return []
        self.memory.think(message_id, text, streamed=False)
        return _thought(text)

    def _read_calls(self, message_id: str, message: Json) -> list[Event]:
        events: list[Event] = []
        if not (calls := objects(message.get("toolCalls"))):
            self.handle["closing"] = message_id
        for call in calls:
            call_id, function = string(call, "id"), member(call, "function")
            if call_id not in self.handle.get("results", ()):
                self.arrivals.end(call_id)
                events += self.made(call_id, string(function, "name"), function.get("arguments"))
            if call_id not in self.handle.get("said", ()):
                self.memory.place_thoughts(call_id)
            self.memory.note_id("said", call_id, message_id)
            self.memory.note_encrypted(call_id, call)
        return events

    def _finish(self, event: Json) -> list[Event]:
        outcome = member(event, "outcome")
        if outcome.get("type") == "cancelled":
            return self.close(reported("The agent cancelled the run."))
        events = self._release_text() + self.end_cards() + self._read_value(event.get("result"))
        if not self.handle.get("graph"):
            events += self.read_interrupts(outcome.get("interrupts"))
        # Agno asks by ending the run with the call open. Only its words tell what it asks for.
        is_agno = self.handle.get("server") == AGNO and "interrupts" not in self.handle
        if is_agno and not servers.AGNO_WANTS_INPUT.match(self._last_text):
            events += (e for call_id in self.unanswered() for e in self.ask(call_id))
        self.reason = "stop"
        return events + self.close()

    def _read_value(self, value: Any) -> list[Event]:
        """The run's result ends the reply, unless the reply has said it."""
        if value in (None, {}, []):
            return []
        if isinstance(value, str):
            return [] if value.strip() in self._texts.all() else self.text("result", value)
        is_said = any(load_object(self._texts.of(key)) == value for key in self._texts.said)
        return [] if is_said else self.text("result", f"The result:\n\n{as_block(value)}")


def _thought(text: str) -> list[Event]:
    return [ReasoningDelta(well_formed(text))] if text else []
