"""An agent server's interrupts. LangGraph's come alike from its server and through AG-UI.

A reply's handle lists its open interrupts. One with `calls` asks to approve those, in order, and
one with `call` asks about that call alone. Any other is a question, which the user's next message
answers in the shape of its `schema`.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from toolcards.history.rebuild import History
from toolcards.jsontext import Json, canonical, load_object, member, objects, string, well_formed
from toolcards.markup.markdown import fenced_block
from toolcards.model.cards import Ask, Decision
from toolcards.model.events import Event
from toolcards.protocols.agent_decoder import AgentDecoder
from toolcards.protocols.answers import fitted, takes_plain_text

_QUESTION_KEYS = ("question", "message", "prompt")
# LangChain's default description only repeats the call.
_STOCK_WORDS = re.compile(r"^Tool execution requires approval(?=\n\nTool: )|\n\nTool: .*\nArgs: .*")


class Interrupts:
    """Those of one reply."""

    def __init__(self, decoder: AgentDecoder) -> None:
        self._decoder = decoder
        self._ids: set[str] = set()
        self.asked: set[str] = set()
        # A tool that asks a question gives its result in the next reply, which names no tool.
        for call_id, (name, arguments) in decoder.handle.pop("paused", {}).items():
            if call := decoder.running.get(call_id):
                decoder.running[call_id] = replace(call, name=name, input=arguments)

    def read_graphs(self, interrupt_id: str, value: Any, schema: Json) -> list[Event]:
        """One of LangGraph's."""
        if interrupt_id and interrupt_id in self._ids:
            return []  # each graph around a sub-graph repeats its interrupt
        self._ids.add(interrupt_id)
        value = load_object(value) or value if isinstance(value, str) else value
        fields = value if isinstance(value, dict) else {}
        if actions := objects(fields.get("action_requests") or fields.get("actionRequests")):
            configs = objects(fields.get("review_configs") or fields.get("reviewConfigs"))
            return self._read_batch(interrupt_id, actions, configs)
        if fields.get("type") == "tool_approval":
            call_id = string(fields, "tool_call_id") or string(fields, "toolCallId")
            if not call_id or call_id in self.asked:
                call_id = f"{interrupt_id}-{len(self.asked)}"
            return self.approval({"id": interrupt_id, "call": call_id}, _ask(fields), fields)
        return self.question({"id": interrupt_id, "schema": schema}, value)

    def approval(self, interrupt: Json, ask: Ask, action: Json | None = None) -> list[Event]:
        """`action` has the name and arguments that will run, if the interrupt says them."""
        self._decoder.handle.setdefault("interrupts", []).append(interrupt)
        return self._ask_about(interrupt["call"], ask, action)

    def question(self, interrupt: Json, value: Any) -> list[Event]:
        handle, running = self._decoder.handle, self._decoder.running
        handle.setdefault("interrupts", []).append(interrupt)
        handle.setdefault("open", [])
        if isinstance(value, dict) and len(value) == 1:
            value = next(filter(None, (string(value, key) for key in _QUESTION_KEYS)), value)
        lines = [
            "**The agent asks:**",
            value.strip() if isinstance(value, str) else as_block(value),
        ]
        if not takes_plain_text(schema := member(interrupt, "schema")):
            lines += ["The answer must fit this schema:", as_block(schema)]
        is_first = "paused" not in handle
        if is_first:
            handle["paused"] = {key: [call.name, call.input] for key, call in running.items()}
        lines.append(
            "Your next message answers it." if is_first else "It waits for the question above."
        )
        name = f"question {len(handle['interrupts'])}"
        return self._decoder.prose.text(name, well_formed("\n\n".join(lines)))

    def _read_batch(
        self, interrupt_id: str, actions: list[Json], configs: list[Json]
    ) -> list[Event]:
        """It names no call, so each action is matched by its name and arguments."""
        decoder = self._decoder
        free: dict[bytes, deque[str]] = defaultdict(deque)
        for call_id, call in {**decoder.running, **decoder.for_client}.items():
            if call_id not in self.asked:
                free[canonical([call.name, call.input])].append(call_id)
        allowed = {
            string(one, "action_name") or string(one, "actionName"): one.get("allowed_decisions")
            or one.get("allowedDecisions")
            for one in configs
        }
        events: list[Event] = []
        calls: list[str] = []
        for action in actions:
            alike = free[canonical(_wanted(action))]
            calls.append(alike.popleft() if alike else f"{interrupt_id}-{len(self.asked)}")
            ask = _ask(action, allowed.get(string(action, "name")))
            events += self._ask_about(calls[-1], ask, action)
        decoder.handle.setdefault("interrupts", []).append({"id": interrupt_id, "calls": calls})
        return events

    def _ask_about(self, call_id: str, ask: Ask, action: Json | None) -> list[Event]:
        decoder, events = self._decoder, []
        self.asked.add(call_id)
        made = decoder.running.get(call_id) or decoder.for_client.get(call_id)
        if action and not (made and (made.name, made.input) == _wanted(action)):
            decoder.for_client.pop(call_id, None)
            events = decoder.call(call_id, *_wanted(action), hosted=True)
        return events + decoder.ask(call_id, ask)


def _wanted(action: Json) -> tuple[str, Json]:
    return string(action, "name"), member(action, "args") or member(action, "arguments")


def _ask(action: Json, decisions: Any = None) -> Ask:
    note = well_formed(_STOCK_WORDS.sub("", string(action, "description")).strip())
    return Ask(note=note, can_allow_once=not isinstance(decisions, list) or "approve" in decisions)


def as_block(value: Any) -> str:
    return fenced_block(json.dumps(value, indent=2, ensure_ascii=False)).rstrip()


def is_approval(interrupt: Json) -> bool:
    return "call" in interrupt or "calls" in interrupt


def is_answered(interrupts: list[Json], history: History) -> bool:
    """Whether this request resumes them. A message is never taken for a decision about a call."""
    return bool(interrupts) and (bool(history.decisions) or not any(map(is_approval, interrupts)))


def allows(decisions: Mapping[str, Decision], call_id: str) -> bool:
    return decisions.get(call_id, "no") != "no"


def decided(interrupt: Json, decisions: Mapping[str, Decision]) -> Json:
    """What resumes one of LangGraph's that asked for approvals."""

    def decision(call_id: str) -> Json:
        return {"type": "approve" if allows(decisions, call_id) else "reject"}

    if "call" in interrupt:
        return decision(interrupt["call"])
    return {"decisions": list(map(decision, interrupt["calls"]))}


def resume_value(interrupts: list[Json], history: History) -> Any:
    """For LangGraph, by the id of each interrupt. One that gets no answer is raised again."""
    answers = {one["id"]: decided(one, history.decisions) for one in interrupts if is_approval(one)}
    first = interrupts[0]
    answers = answers or {first["id"]: fitted(history.prompt, member(first, "schema"))}
    # Old servers give an interrupt no id, and then have only one.
    return answers.get("", answers)
