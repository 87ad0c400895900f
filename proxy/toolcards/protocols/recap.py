"""A history as text, for a new session of a backend that takes only one message."""

from collections.abc import Iterator

from toolcards.jsontext import Json, as_text
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Attachment,
    Content,
    Message,
    Text,
)

_OPENING = (
    "This conversation began earlier. Here it is so far, one JSON object a line. Its tool calls "
    "have already been made, so do not repeat them."
)
_CLOSING = "The user's new message follows."


def instructions(steps: list[AnyMessage]) -> str:
    return "\n\n".join(s.text for s in steps if isinstance(s, Message) and s.role in SYSTEM_ROLES)


def as_one_message(steps: list[AnyMessage]) -> list[Content]:
    """What follows the last reply, after a recap of all before it. Instructions are left out."""
    steps = [step for step in steps if isinstance(step, Answer) or step.role not in SYSTEM_ROLES]
    new = max((at + 1 for at, step in enumerate(steps) if isinstance(step, Answer)), default=0)
    said = [part for step in steps[new:] if isinstance(step, Message) for part in step.parts]
    if not new:
        return said
    lines = [as_text(line) for step in steps[:new] for line in _lines(step)]
    attached = [part for s in steps[:new] for part in s.parts if isinstance(part, Attachment)]
    return [Text("\n".join([_OPENING, "", *lines, "", _CLOSING, ""])), *attached, *said]


def _lines(step: AnyMessage) -> Iterator[Json]:
    if step.text:
        yield {step.role if isinstance(step, Message) else "assistant": step.text}
    for call in step.calls if isinstance(step, Answer) else ():
        assert call.result
        outcome = "error" if call.result.failed else "result"
        yield {"tool": call.name, "input": call.input, outcome: call.result.text}
