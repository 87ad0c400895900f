"""The half of the AG-UI decoder that makes cards: of calls, sub-agents, activities and approvals.

A result has no failure flag. pydantic-ai and Agno say so in the event after it, so a result is held
until then. LangGraph's adapter says so in snapshots, and may send no result at all.
"""

from contextlib import suppress
from typing import Any

from toolcards.jsontext import Json, as_text, loads, member, objects, string, well_formed
from toolcards.model.cards import Ask
from toolcards.model.events import CallUpdate, Event
from toolcards.protocols.ag_ui import NAME, servers
from toolcards.protocols.ag_ui.calls import Arrivals, Call
from toolcards.protocols.ag_ui.memory import Memory, patched
from toolcards.protocols.answers import takes_yes_or_no
from toolcards.protocols.decoder import DecoderOptions
from toolcards.protocols.graph_nodes import Subagents
from toolcards.protocols.server_decoder import ServerDecoder


class CardDecoder(ServerDecoder):
    dialect = NAME

    def __init__(self, options: DecoderOptions) -> None:
        super().__init__(options)
        self.memory = Memory(self.handle)
        self.arrivals = Arrivals()
        self.held: tuple[str, Any] | None = None
        # Calls that are known to have failed, each with the cause if its result will not have it.
        self._failed: dict[str, str] = {}
        self._graph_subagents = Subagents(self.running)
        # By its run's id, the card within which each sub-agent works.
        self._parents: dict[str, str] = {}
        self._activities: dict[str, Any] = {}
        # By id, the calls that only ask about another, and the ids of those others.
        self._asking: dict[str, Json] = {}
        self._waiting: set[str] = set()

    def parent(self, event: Json) -> str | None:
        """None for the agent itself, and empty for a sub-agent whose call is not known."""
        if run_id := string(event, "subagentRunId"):
            return self._parents.get(run_id, "")
        origin = graph_origin(event)
        namespace = string(origin, "langgraph_checkpoint_ns")
        return self._graph_subagents.parent(namespace, string(origin, "lc_tool_call_id"))

    def read_call(self, kind: str, event: Json) -> list[Event]:
        call_id = self.arrivals.id_of(event)
        if kind == "TOOL_CALL_END":
            return self.show(self.arrivals.end(call_id))
        if kind == "TOOL_CALL_RESULT":
            events = self.show(self.arrivals.whole() + self.arrivals.end(call_id))
            if call_id not in self._waiting:  # until ADK has an answer, it sends an error
                self.memory.note_id("results", call_id, string(event, "messageId"))
                self.held = call_id, event.get("content")
            return events
        events = []
        is_new = kind == "TOOL_CALL_CHUNK" and call_id not in self.arrivals
        if kind == "TOOL_CALL_START" or (is_new and "toolCallName" in event):
            events = self.show(self.arrivals.whole())
            self.arrivals.begin(call_id, event, (parent := self.parent(event)) or "")
            self.memory.note_id("said", call_id, string(event, "parentMessageId"))
            if parent is None:
                self.memory.place_thoughts(call_id)
            else:
                self.memory.note_inner(call_id)
        if kind == "TOOL_CALL_START":
            return events
        return events + self.show(self.arrivals.add(call_id, string(event, "delta")))

    def show(self, calls: list[Call]) -> list[Event]:
        made = (self.made(one.id, one.name, one.arguments, one.parent_id) for one in calls)
        return [event for events in made for event in events]

    def made(self, call_id: str, name: str, arguments: Any, parent_id: str = "") -> list[Event]:
        if other := servers.only_asks(name, as_text(arguments)):
            self._asking[call_id], self.handle["asks_with"] = other, name
            self._waiting.add(other["id"])
            return []
        return self.call(call_id, name, arguments, parent_id)

    def settle(self, event: Json) -> list[Event]:
        """Give out the result that was held, now that the event after it has come."""
        held, self.held = self.held, None
        if failed := servers.failed_call(event, self.handle, held[0] if held else ""):
            self._failed[failed] = ""
        return self.end_call(*held) if held else []

    def end_call(self, call_id: str, content: Any, *, failed: bool = False) -> list[Event]:
        if isinstance(content, str) and content.startswith('"'):
            with suppress(ValueError):  # some servers send every result as JSON, even text
                content = loads(content)
        cause = self._failed.pop(call_id, None)
        if cause and isinstance(content, str | None) and cause not in (content or ""):
            content = f"{cause}\n{content or ''}".strip()
        return self.result(call_id, content, "error" if failed or cause is not None else "done")

    def read_results(self, messages: list[Json]) -> list[Event]:
        """Those among the messages of a snapshot."""
        events: list[Event] = []
        for message in messages:
            call_id = string(message, "toolCallId") or string(message, "tool_call_id")
            if role_of(message) == "tool" and call_id not in self._waiting:
                failed = bool(message.get("error")) or message.get("status") == "error"
                content = message.get("content") or message.get("error")
                self.memory.note_id("results", call_id, string(message, "id"))
                events += self.end_call(call_id, content, failed=failed)
        return events

    def read_subagent(self, kind: str, event: Json) -> list[Event]:
        """One that no call started gets a card of its own."""
        run_id = string(event, "subagentRunId")
        own = f"subagent-{run_id}"
        events = self.show(self.arrivals.whole())
        if kind == "SUBAGENT_STARTED":
            self._parents[run_id] = card = string(event, "parentToolCallId") or own
            self._failed.pop(card, None)  # it is another try
            if card != own:
                return events + self.show(self.arrivals.end(card))
            task = {key: event[key] for key in ("description",) if event.get(key)}
            outer = self._parents.get(string(event, "parentSubagentRunId"), "")
            self.memory.note_inner(own)
            name = string(event, "name") or "subagent"
            return events + self.call(own, name, task, outer, hosted=True)
        card = self._parents.get(run_id, own)
        if kind == "SUBAGENT_ERROR":
            self._failed[card] = string(event, "message") or "The sub-agent failed."
        if card != own or member(event, "outcome").get("type") == "suspended":
            return events
        return events + self.end_call(own, event.get("result"))

    def read_activity(self, message_id: str, event: Json) -> list[Event]:
        """An activity is a card whose live output is its content, until the run ends."""
        card, events = f"activity-{message_id}", []
        if is_new := card not in self._activities:
            name, parent = string(event, "activityType") or "activity", self.parent(event)
            events = self.call(card, name, {}, parent or "", hosted=True)
            self.memory.note_inner(card)
        content = self._activities.get(card, {})
        if "patch" in event:
            content = patched(content, event["patch"], self.options.frame_bytes)
        elif is_new or event.get("replace") is not False:
            content = event.get("content")
        self._activities[card], shown = content, well_formed(as_text(content))
        return [
            *events,
            CallUpdate(dialect=NAME, state="running", tool_use_id=card, progress=shown),
        ]

    def end_cards(self) -> list[Event]:
        """The run has finished or paused."""
        events = self.show(self.arrivals.end_all())
        for card, content in self._activities.items():
            events += self.result(card, content, "done")
        for call_id in list(self._failed):
            events += self.end_call(call_id, None)
        return events

    def read_interrupts(self, listed: Any) -> list[Event]:
        """An `expiresAt` is left to the server, which refuses a late answer with an error."""
        interrupts = objects(listed)
        # ADK, by default, asks with its call alone. It takes that call's id for an interrupt's.
        interrupts = interrupts or [
            {"id": call_id, "toolCallId": call_id, "message": other["hint"]}
            for call_id, other in self._asking.items()
            if "hint" in other
        ]
        return [event for one in interrupts for event in self._read_interrupt(one)]

    def _read_interrupt(self, interrupt: Json) -> list[Event]:
        interrupt_id, call_id = string(interrupt, "id"), string(interrupt, "toolCallId")
        schema, message = member(interrupt, "responseSchema"), string(interrupt, "message")
        if "raw" in (graph := member(member(interrupt, "metadata"), "langgraph")):
            # In `resume`, this adapter gives a graph a true value for a cancelled interrupt.
            self.handle["graph"] = True
            return self.interrupts.read_graphs(interrupt_id, graph["raw"], schema)
        action = self._asking.get(call_id)
        call_id = action["id"] if action else call_id
        is_open = action or call_id in self.running or call_id in self.for_client
        kept = {"id": interrupt_id, "schema": schema}
        if is_open and call_id not in self.interrupts.asked and _is_yes_or_no(schema):
            note = "" if servers.ADK_STOCK_HINT.fullmatch(message) else well_formed(message)
            return self.interrupts.approval({**kept, "call": call_id}, Ask(note=note), action)
        return self.interrupts.question(kept, message or string(interrupt, "reason"))


def _is_yes_or_no(schema: Json) -> bool:
    return not schema or "approved" in member(schema, "properties") or takes_yes_or_no(schema)


def graph_origin(event: Json) -> Json:
    """Where in a graph the model runs that an event of LangGraph's adapter comes from."""
    raw = member(event, "rawEvent")
    return member(raw, "metadata") if string(raw, "event").startswith("on_chat") else {}


def role_of(message: Json) -> str:
    return string(message, "role") or string(message, "type")
