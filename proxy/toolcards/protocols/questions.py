"""How a call that waits for approval is put to the user.

All that the agent sent stands in code blocks that it cannot close, so none of it can pass for the
proxy's own words. Nothing is left out, and nothing can hide beyond the edge of a block.
"""

import json
import re
import textwrap
from collections.abc import Callable, Iterator
from difflib import unified_diff
from typing import Any, NamedTuple

from toolcards.display.catalogue import PATH_KEYS
from toolcards.display.diffs import EDIT_KEYS
from toolcards.display.templates import argument
from toolcards.display.text import one_line
from toolcards.jsontext import string
from toolcards.markup.code import CodeTracker
from toolcards.markup.markdown import fenced_block
from toolcards.model.answers import HEADING, label_of, runs_command, scope_of
from toolcards.model.cards import Ask, Card, FileEdit

PROMPT = "Reply **yes**, **always** or **no**."
# Breaks up what a client would act on, and does not show. The agent's own are escaped.
BREAK = "\N{ZERO WIDTH SPACE}"

_WIDTH = 88
_CONTINUED = "\N{LEFTWARDS ARROW WITH HOOK}"
_NAME_SHOWN = 80
_NOT_IN_NAME = re.compile(r"[`\s]+")
# Comparing takes quadratic time, so more lines are shown as replaced whole.
_MOST_COMPARED = 3000
_UNKNOWN = "The agent has not said with which arguments it will run this."


class Section(NamedTuple):
    """`title` is the proxy's own words, and `text` the agent's."""

    title: str
    language: str
    text: str


def tool_name(card: Card) -> str:
    """One line that can stand between backticks."""
    name = card.ask.name if card.ask else card.name
    return _escaped(one_line(_NOT_IN_NAME.sub(" ", name), _NAME_SHOWN)) or "tool"


def remarks(card: Card) -> str:
    """What "always" would cover."""
    if not (card.ask and scope_of(card.ask)):
        return f"{_UNKNOWN} Always allows it only this once."
    covered = "this exact command" if runs_command(card.ask) else "every call of this tool"
    return f"Always allows {covered}, for you in this conversation."


def sections(card: Card) -> list[Section]:
    assert card.ask
    found = (one for one in _sections(card.ask) if one.text)
    return [one._replace(text=_visible(one.text)) for one in found]


def markdown(card: Card, disarm: Callable[[str], str] = str) -> str:
    """The question without its prompt. `disarm` is a client's own escape for the agent's text."""
    blocks = (
        (f"{title}\n\n" if title else "") + fenced_block(disarm(text), language)
        for title, language, text in sections(card)
    )
    heading = f"{HEADING} `{disarm(tool_name(card))}` {label_of(card.id)}"
    return f"{heading}\n\n{''.join(blocks)}{remarks(card)}\n\n"


def plain_text(card: Card) -> str:
    """For a client that has a dialog of its own."""
    parts = (f"{title}\n{text}".strip("\n") for title, _, text in sections(card))
    return "\n\n".join([f"Allow this call? {tool_name(card)}", *parts, remarks(card)])


def gap_after(text: str) -> str:
    """What ends this Markdown, which may have left a code fence open, ahead of a new block."""
    code = CodeTracker()
    code.feed(text)
    return f"{code.closer()}\n\n" if text else ""


def _sections(ask: Ask) -> Iterator[Section]:
    rest = dict(ask.input)
    command = ask.command or string(rest, "command") or string(rest, "cmd")
    edits = ask.edits or _edits_in(ask)
    paragraphs = (textwrap.wrap(line, _WIDTH) or [""] for line in ask.note.strip().split("\n"))
    yield Section("The agent says:", "text", "\n".join(map("\n".join, paragraphs)))
    yield Section("", "sh", command)
    yield from (Section("", "diff", _diff(edit)) for edit in edits)
    shown = {command, ask.note, *(text for one in edits for text in (one.path, one.old, one.new))}
    rest = {k: v for k, v in rest.items() if not (_is_text(v) and v in shown)}
    arguments = "\n".join(f"{_spelled(key)}: {_spelled(value)}" for key, value in rest.items())
    yield Section("With:" if command or edits else "", "text", arguments)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _spelled(value: Any) -> str:
    """Lines of a value are indented, so that none can pass for another argument."""
    if _is_text(value) and "\n" in value:
        return "|\n" + "\n".join(f"    {line}" for line in value.split("\n"))
    if _is_text(value) and value == value.strip():
        return str(value)
    return json.dumps(value, indent=2, ensure_ascii=False).replace("\n", "\n    ")


def _edits_in(ask: Ask) -> tuple[FileEdit, ...]:
    for keys in EDIT_KEYS:
        old, new = map(ask.input.get, keys)
        if isinstance(old, str) and isinstance(new, str):
            return (FileEdit(argument(ask.input, PATH_KEYS), old, new),)
    return ()


def _diff(edit: FileEdit) -> str:
    path = edit.path.replace("\n", "\\n")
    old, new = (text.split("\n") if text else [] for text in (edit.old, edit.new))
    if not any(lines and lines[-1] for lines in (old, new)):
        old, new = old[:-1], new[:-1]
    if max(len(old), len(new)) > _MOST_COMPARED:
        changes = [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        changes = list(unified_diff(old, new, lineterm=""))[2:]
    return "\n".join([f"--- {'/dev/null' if edit.old is None else path}", f"+++ {path}", *changes])


def _visible(text: str) -> str:
    lines = (_escaped(line.expandtabs(4)) for line in text.split("\n"))
    cut = ([line[at : at + _WIDTH] for at in range(0, len(line), _WIDTH)] for line in lines)
    return "\n".join(map(f"{_CONTINUED}\n".join, cut))


def _escaped(line: str) -> str:
    """Characters that do not print could hide or reorder a part of the call."""
    if line.isprintable() and _CONTINUED not in line:
        return line
    return "".join(c if c.isprintable() and c != _CONTINUED else json.dumps(c)[1:-1] for c in line)
