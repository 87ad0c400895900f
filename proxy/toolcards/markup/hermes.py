"""Hermes Agent's `hermes.tool.progress` events, which come beside the text."""

from typing import Literal

from toolcards.jsontext import Json, string, well_formed
from toolcards.markup.dialect import Dialect
from toolcards.model.cards import Card, State
from toolcards.model.events import CallUpdate

NAME = "hermes"
_STATES: dict[str, State | Literal["done"]] = {
    "running": "running",
    "completed": "done",
    "failed": "error",
    "error": "error",
}


def _read_event(name: str, data: Json) -> CallUpdate | None:
    tool = well_formed(string(data, "tool"))
    tool_use_id = well_formed(string(data, "toolCallId")) or None
    if name != "hermes.tool.progress" or not (tool or tool_use_id):
        return None
    label = well_formed(string(data, "label"))
    state = _STATES.get(string(data, "status"), "running")
    if not tool_use_id and state == "running":
        state = "done"  # older builds announce a call once, and never say that it ended
    return CallUpdate(
        dialect=NAME,
        state=state,
        tool_use_id=tool_use_id,
        name=tool,
        input={"label": label} if label else None,
        outcome_known=state != "done",  # it says "completed" even of a command that it blocked
    )


def _write(card: Card, number: int) -> str:
    """Its history has no place for a call, and its models imitate any line that stands for one."""
    return ""


DIALECT = Dialect(NAME, (), _write, event=_read_event)
