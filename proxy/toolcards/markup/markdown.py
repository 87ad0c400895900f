"""The blocks of the Markdown view. They are read only when a client sends them back as history.

A heading line names the call and gives its number, and a fence below holds the call or the result.
An edit or a list stands in a fence of another language before the call, and is only for the reader.
"""

import re

from toolcards.display import Display
from toolcards.display.patches import CHANGES, changes_total
from toolcards.display.plaintext import call_block, result_text
from toolcards.markup.arguments import read_arguments
from toolcards.markup.cursor import END, Cursor, NotMarkupError, Reading
from toolcards.markup.dialect import Dialect, Form
from toolcards.model.cards import FINAL, Card, State
from toolcards.model.events import CallUpdate

NAME = "markdown"
_START = "**🔧 "
_ENDINGS: dict[State, tuple[str, str]] = {
    "success": ("**✅ ", "done"),
    "error": ("**❌ ", "failed"),
    "interrupted": ("**⏹️ ", "interrupted"),
}
_UNKNOWN = "**❔ "
_STATE_OF: dict[str, State] = {mark: state for state, (mark, _) in _ENDINGS.items()}
_STATE_OF[_UNKNOWN] = "success"
_PUNCTUATION = re.compile(r"[\\`*\[\]<>&~|$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[a-z])|(?<=www)\.")
_TICKS = re.compile(r"`+")
_TICK_RUN = re.compile(r"`*")
_FENCE = re.compile(r"`{3,}text\n")
_DIFF_FENCE = re.compile(r"`{3,}diff\n")
_READERS_FENCE = re.compile(r"`{3,}(?:diff|txt)\n")
_NUMBER = re.compile(r"[0-9]*")
_LINE = re.compile(r"[^\n]*")
_NAME_SHOWN = 80


def write_start(card: Card, display: Display) -> str:
    heading = f"{_START}{card.index + 1}. {plain(card.name[:_NAME_SHOWN])}**"
    note = " (requested)" if card.state == "pending" else ""
    block = call_block(card.input)
    readable = fenced_block(block.text, block.language) if block else ""
    return f"{heading}{note} · {plain(display.summary)}\n\n{readable}{fenced_block(card.call)}"


def write_ending(card: Card, display: Display) -> str:
    unknown, output = card.may_have_failed, result_text(card.input, card.output)
    mark, word = (_UNKNOWN, "ended, outcome unknown") if unknown else _ENDINGS[card.state]
    heading = f"{mark}{card.index + 1}. {plain(card.name[:_NAME_SHOWN])}** {word}"
    # The summary of an interrupted call would describe its output as if it were complete.
    summary = None if unknown or card.state == "interrupted" else display.result_summary
    if summary and summary != output.strip():
        heading += f" · {plain(summary)}"
    language = "diff" if changes_total(card.name, card.input) else "text"
    return f"{heading}\n\n{fenced_block(output, language) if output else ''}"


def plain(text: str) -> str:
    """One line in which nothing is Markdown, HTML, a formula or a link."""
    return _PUNCTUATION.sub(r"\\\g<0>", " ".join(text.split()))


def fenced_block(text: str, language: str = "text") -> str:
    marker = "`" * max(3, 1 + max(map(len, _TICKS.findall(text)), default=0))
    return f"{marker}{language}\n{text}\n{marker}\n\n"


def _read(cursor: Cursor) -> Reading[CallUpdate]:
    mark = yield from cursor.one_of(_START, *_STATE_OF)
    number = yield from cursor.run(_NUMBER, most=9)
    yield from cursor.expect(". ")
    heading = yield from cursor.run(_LINE)
    if not number or "**" not in heading:
        raise NotMarkupError
    yield from cursor.space()
    # History is whole when it is read, so looking ahead is safe here.
    if mark == _START:
        if _READERS_FENCE.match(cursor.text, cursor.pos):
            yield from _read_fence(cursor)
        call = yield from _read_fence(cursor)
        name, _, arguments = call.partition("(")
        return CallUpdate(
            dialect=NAME,
            tool_use_id=number,
            state="pending" if "** (requested)" in heading else "running",
            name=name,
            call=call,
            input=read_arguments(arguments.removesuffix(")")),
        )
    fenced = _FENCE.match(cursor.text, cursor.pos) or (
        heading.startswith(f"{CHANGES}**") and _DIFF_FENCE.match(cursor.text, cursor.pos)
    )
    result = (yield from _read_fence(cursor)) if fenced else None
    return CallUpdate(
        dialect=NAME,
        tool_use_id=number,
        state=_STATE_OF[mark],
        result=result,
        outcome_known=mark != _UNKNOWN,
    )


def _read_fence(cursor: Cursor) -> Reading[str]:
    marker = yield from cursor.run(_TICK_RUN)
    if len(marker) < 3:
        raise NotMarkupError
    yield from cursor.one_of("text\n", "txt\n", "diff\n")
    lines = []
    while (line := (yield from cursor.run(_LINE))).rstrip() != marker:
        closes_anyway = line.strip().startswith(marker)
        if closes_anyway or (yield from cursor.peek()) == END:
            raise NotMarkupError
        cursor.pos += 1
        lines.append(line)
    yield from cursor.prefix("\n\n")
    return "\n".join(lines)


def _write(card: Card, number: int) -> str:
    display = card.display({})
    return write_start(card, display) + (write_ending(card, display) if card.state in FINAL else "")


DIALECT = Dialect(
    NAME, tuple(Form(mark, _read, first_column=True) for mark in (_START, *_STATE_OF)), _write
)
