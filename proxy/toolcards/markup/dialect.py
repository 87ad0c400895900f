"""What a dialect supplies, and the combined grammar of several."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from toolcards.jsontext import Json
from toolcards.markup.cursor import Cursor, Reading
from toolcards.model.cards import Card
from toolcards.model.events import CallUpdate


@dataclass(frozen=True)
class Form:
    """One shape of markup. `parse` starts on the opener, and returns None for mere framing."""

    opener: str
    parse: Callable[[Cursor], Reading[CallUpdate | None]]
    # Where it may stand: anywhere, first on its line, or in the first column.
    own_line: bool = False
    first_column: bool = False
    # A character that is dropped for as long as it repeats after the markup.
    trailer: str = ""
    # Whether a model writes it, and so may draft it while it thinks.
    drafted: bool = False


@dataclass(frozen=True)
class Dialect:
    name: str
    forms: tuple[Form, ...]
    # Writes a finished call for the backend's history. The number counts calls within the reply.
    write: Callable[[Card, int], str]
    # Reads a delta that the backend injected whole, which counts even inside code.
    injected: Callable[[str], list[CallUpdate] | None] | None = None
    # Reads a named SSE event.
    event: Callable[[str, Json], CallUpdate | None] | None = None


def _thought_tag(tag: str, *, own_line: bool) -> Form:
    def read(cursor: Cursor) -> Reading[None]:
        yield from cursor.expect(tag)

    return Form(tag, read, own_line=own_line)


# These stay text. Between them, a form that may be drafted is text too.
_THOUGHT_TAGS = ("think", "thinking", "thought")
THOUGHT_STARTS = tuple(_thought_tag(f"<{name}>", own_line=True) for name in _THOUGHT_TAGS)
THOUGHT_ENDS = tuple(_thought_tag(f"</{name}>", own_line=False) for name in _THOUGHT_TAGS)


class Grammar:
    """A set of dialects, compiled once and shared by every reply."""

    def __init__(self, dialects: Iterable[Dialect]) -> None:
        self.dialects = tuple(dialects)
        self.forms = [(dialect.name, form) for dialect in self.dialects for form in dialect.forms]
        self.forms_in_thought = [one for one in self.forms if not one[1].drafted]
        if any(form.drafted for _, form in self.forms):
            self.forms += (("", form) for form in THOUGHT_STARTS)
            self.forms_in_thought += (("", form) for form in THOUGHT_ENDS)
        self.injected = [dialect.injected for dialect in self.dialects if dialect.injected]
        self.events = [dialect.event for dialect in self.dialects if dialect.event]
        openers = sorted({form.opener for _, form in (*self.forms, *self.forms_in_thought)})
        # An opener, or the beginning of one where the text runs out.
        self.opener = re.compile("|".join(map(_whole_or_cut, openers)) or "(?!)")
        # Any character that could open markup or change the Markdown context.
        self.notable = frozenset(opener[0] for opener in openers) | {"`", "\\", "\n"}


def _whole_or_cut(opener: str) -> str:
    pattern = ""
    for char in reversed(opener[1:]):
        pattern = rf"(?:{re.escape(char)}{pattern}|\Z)"
    first = re.escape(opener[0])
    # A run of backticks opens at most one thing, at its start.
    return first + ("(?<!``)" if opener[0] == "`" else "") + pattern
