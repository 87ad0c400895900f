"""LangGraph's interrupts and sub-agents, which come alike from its server and through AG-UI.

A reply's handle lists its open interrupts. One with `calls` asks to approve those, in order, and
any other is a question, which the user's next message answers.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from toolcards.history.rebuild import History
from toolcards.jsontext import Json, load_object, loads, member, objects, string, well_formed
from toolcards.markup.markdown import fenced_block
from toolcards.model.cards import Decision
from toolcards.model.events import Event
from toolcards.protocols.agent_decoder import AgentDecoder

_TOOL_NODE = "tools:"
_QUESTION_KEYS = ("question", "message", "prompt")


def read_interrupt(decoder: AgentDecoder, interrupt_id: str, value: Any) -> list[Event]:
    """It names no call, so each action is matched by its name and arguments."""
    interrupts = decoder.handle.setdefault("interrupts", [])
    if interrupt_id and any(one["id"] == interrupt_id for one in interrupts):
        return []  # each graph around a sub-graph repeats its interrupt
    value = load_object(value) or value if isinstance(value, str) else value
    actions = objects(value.get("action_requests")) if isinstance(value, dict) else []
    taken = [call_id for one in interrupts for call_id in one.get("calls", ())]
    if not actions:
        interrupts.append({"id": interrupt_id})
        return show_question(decoder, value)
    events: list[Event] = []
    calls: list[str] = []
    for action in actions:
        wanted = string(action, "name"), member(action, "args") or member(action, "arguments")
        made = {**decoder.running, **decoder.for_client}
        alike = (key for key, call in made.items() if (call.name, call.input) == wanted)
        call_id = next((key for key in alike if key not in (*taken, *calls)), None)
        if call_id is None:
            call_id = f"{interrupt_id}-{len(taken) + len(calls)}"
            events += decoder.call(call_id, *wanted, hosted=True)
        calls.append(call_id)
        events += decoder.ask(call_id)
    interrupts.append({"id": interrupt_id, "calls": calls})
    return events


def show_question(decoder: AgentDecoder, value: Any) -> list[Event]:
    if isinstance(value, dict) and len(value) == 1:
        value = next(filter(None, (string(value, key) for key in _QUESTION_KEYS)), value)
    if not isinstance(value, str):
        value = fenced_block(json.dumps(value, indent=2, ensure_ascii=False))
    decoder.handle["open"] = [*decoder.running]
    text = f"**The agent asks:**\n\n{well_formed(value).strip()}\n\nYour next message answers it."
    return decoder.prose.text(f"question {len(decoder.handle['interrupts'])}", text)


def decided(interrupt: Json, decisions: Mapping[str, Decision]) -> Json:
    """What resumes an interrupt that asked for approvals."""
    allowed = (decisions.get(call_id, "no") != "no" for call_id in interrupt["calls"])
    return {"decisions": [{"type": "approve" if yes else "reject"} for yes in allowed]}


def resume_value(interrupts: list[Json], history: History) -> Any:
    """By the id of each interrupt. One that gets no answer is raised again."""
    asking = [one for one in interrupts if "calls" in one and history.decisions]
    answers = {one["id"]: decided(one, history.decisions) for one in asking}
    answers = answers or {interrupts[0]["id"]: answer_value(history.prompt)}
    # Old servers give an interrupt no id, and then have only one.
    return answers.get("", answers)


def answer_value(text: str) -> Any:
    """An answer is text, unless it is written as a JSON object or list."""
    try:
        return loads(text) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text


class Subagents:
    """Which call a namespace runs within. A sub-agent is a graph or model inside the tool node."""

    def __init__(self, running: Collection[str]) -> None:
        """`running` is the decoder's own set of calls, which changes as it reads."""
        self._running = running
        self._parents: dict[str, str] = {}

    def parent(self, namespace: str, tool_call_id: str = "") -> str | None:
        """None for the agent itself, and empty for a sub-agent whose call is not known."""
        if _TOOL_NODE not in namespace:
            return None
        levels = namespace.split("|")
        inside = [at for at, level in enumerate(levels) if level.startswith(_TOOL_NODE)]
        if not inside:
            return None
        task = levels[inside[-1]]
        if task not in self._parents:
            free = [key for key in self._running if key not in self._parents.values()]
            self._parents[task] = tool_call_id or (free[0] if len(free) == 1 else "")
        return self._parents[task]
