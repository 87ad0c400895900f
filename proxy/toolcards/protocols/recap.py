"""A history as text, for a new session of a backend that takes only one message.

A recap is written from its end, and stops when it is full, so it never reads what it leaves out.
"""

from collections.abc import Iterator, Sequence

from toolcards.display.text import counted
from toolcards.jsontext import Json, as_text
from toolcards.model.messages import (
    SYSTEM_ROLES,
    Answer,
    AnyMessage,
    Attachment,
    Call,
    Content,
    Message,
    Text,
)

RECAP_CHARS = 60_000
MOST_FILES = 10
_SHORTEST_VALUE = 200
# With less room than this, a turn that must be shortened would say too little.
_LEAST_ROOM = 4000

_OPENING = (
    "This conversation began earlier. Here it is so far, one JSON object a line. Its tool calls "
    "have already been made, so do not repeat them."
)
_CLOSING = "The user's new message follows."


def instructions(steps: list[AnyMessage]) -> str:
    return "\n\n".join(s.text for s in steps if isinstance(s, Message) and s.role in SYSTEM_ROLES)


def as_one_message(steps: list[AnyMessage]) -> list[Content]:
    """What follows the last reply, after a recap of all before it. Instructions are left out."""
    new = len(steps)
    while new and not isinstance(steps[new - 1], Answer):
        new -= 1
    said = [part for step in steps[new:] if _is_prompt(step) for part in step.parts]
    whole = [part for part in said if not isinstance(part, Call)]
    return [*_recap(steps, new), *whole] if new else whole


def _recap(steps: list[AnyMessage], end: int) -> list[Content]:
    """The newest turns before `end`, and their files."""
    start, room = end, RECAP_CHARS
    lines: list[str] = []
    while start:
        first = start - 1
        while first and not _is_prompt(steps[first]):
            first -= 1
        if (turn := _turn(steps[first:start], room)) is None:
            break
        lines += turn
        start, room = first, room - _size(turn)
    files = [part for s in steps[start:end] for part in s.parts if isinstance(part, Attachment)]
    opening = _OPENING
    if start:
        left_out = counted(start - _leading_instructions(steps), "earlier message")
        opening += f" Left out for length, with any calls and files: {left_out}."
    if len(files) > MOST_FILES:
        opening += f" Only the last {MOST_FILES} of its {len(files):,} files are attached."
    text = "\n".join([opening, "", *reversed(lines), "", _CLOSING, ""])
    return [Text(text), *files[-MOST_FILES:]]


def _turn(steps: list[AnyMessage], room: int) -> list[str] | None:
    """A turn's lines, last first. One that has to be shortened leaves half the room to others."""
    lines, is_all = _fill(steps, room, room)
    if is_all:
        return lines
    if room < _LEAST_ROOM:
        return None
    room = longest = room // 2
    while (longest := longest // 2) >= _SHORTEST_VALUE:
        lines, is_all = _fill(steps, room, longest)
        if is_all:
            return lines
    asked = _fill(steps[:1], room // 2, room // 8)[0] if _is_prompt(steps[0]) else []
    gap = as_text({"left_out": "the earlier calls and text of this reply"})
    lines, is_all = _fill(steps[bool(asked) :], room - _size([*asked, gap]), _SHORTEST_VALUE)
    return [*lines, *([] if is_all else [gap]), *asked]


def _fill(steps: list[AnyMessage], room: int, longest: int) -> tuple[list[str], bool]:
    """The lines that fit, last first, and whether those are all."""
    lines: list[str] = []
    for step in reversed(steps):
        for line in map(as_text, _lines_backwards(step, longest)):
            if (room := room - len(line) - 1) < 0:
                return lines, False
            lines.append(line)
    return lines, True


def _lines_backwards(step: AnyMessage, longest: int) -> Iterator[Json]:
    if isinstance(step, Message) and step.role in SYSTEM_ROLES:
        return
    for call in reversed(step.calls) if isinstance(step, Answer) else ():
        assert call.result
        outcome = "error" if call.result.failed else "result"
        yield {
            "tool": _cut(call.name, longest),
            "input": _cut_input(call.input, longest),
            outcome: _cut(call.result.text, longest),
        }
    if text := step.text:
        yield {step.role if isinstance(step, Message) else "assistant": _cut(text, longest)}


def _cut_input(arguments: Json, longest: int) -> Json:
    """Each argument is cut by itself, so that a file's path outlasts its content."""
    texts = ((key, value, as_text(value)) for key, value in arguments.items())
    return {k: value if len(text) <= longest else _cut(text, longest) for k, value, text in texts}


def _cut(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}[{len(text) - 2 * half:,} characters left out]{text[len(text) - half :]}"


def _size(lines: Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _is_prompt(step: AnyMessage) -> bool:
    return isinstance(step, Message) and step.role not in SYSTEM_ROLES


def _leading_instructions(steps: list[AnyMessage]) -> int:
    return next(at for at, s in enumerate(steps) if isinstance(s, Answer) or _is_prompt(s))
