"""Searching by a card's title, which is not stored: it depends on the release and on the config.

A title is made of its tool's wording, counts, and pieces of the call's name and input. So each word
of the search must occur in those columns, unless the tool's own wording can supply it. The database
tests that, and titles are computed only for the cards that pass.
"""

import re
from collections.abc import Mapping

import sqlalchemy as sa

from toolcards.display import ToolStyle
from toolcards.display.catalogue import TOOL_NAMES, Tool, find_tool
from toolcards.store.rows import CardRow
from toolcards.store.schema import cards

SOURCES = [sa.type_coerce(c, sa.Text) for c in (cards.c.name, cards.c.input, cards.c.extra)]
_MOST_WORDS = 4
_WORD = re.compile(r"[^\W_]+")
_PLACEHOLDER = re.compile(r"\{[\w|-]+\}")
_NOTE_WORDING = "from lines changes every occurrence tasks pending in progress completed"
_NAMELESS = "tool"
# A title does not depend on the result, which can be large.
_COLUMNS = [sa.null().label("result") if c is cards.c.result else c for c in cards.c]


class TitleSearch:
    def __init__(self, text: str, styles: Mapping[str, ToolStyle]) -> None:
        self._text = _folded(text)
        self._styles = styles

    def words(self) -> list[tuple[str, sa.ColumnElement[bool]]]:
        """Words that a matching card has in its `SOURCES`, each with the test for an exception."""
        words = [
            word
            for word in _WORD.findall(self._text)
            # SQLite folds only ASCII letters.
            if (word.isascii() or word == word.upper()) and word not in _NAMELESS
        ]
        longest = sorted(words, key=len, reverse=True)[:_MOST_WORDS]
        return [(word, self._supplies(word)) for word in longest]

    def _supplies(self, word: str) -> sa.ColumnElement[bool]:
        known = [name for name in TOOL_NAMES if _can_say(find_tool(name), word)]
        # A template in the config can say anything, such as `640px` from `{width}px`.
        styled = [name for name, style in self._styles.items() if style.summary]
        served = cards.c.name.startswith("mcp__") if known else sa.false()
        return sa.or_(cards.c.name.in_([*known, *styled]), served)

    def among(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[CardRow]:
        """The cards whose title has the text. They come without their results."""
        query = sa.select(*_COLUMNS).where(*where).execution_options(yield_per=100)
        with connection.execute(query) as rows:
            return [row for row in map(CardRow.of, rows) if self._text in self._title(row)]

    def _title(self, row: CardRow) -> str:
        return _folded(row.card.display(self._styles).summary)


def _can_say(tool: Tool, word: str) -> bool:
    if tool.note and (word.isdigit() or word in _NOTE_WORDING):
        return True
    return any(word in _PLACEHOLDER.sub(" ", template).lower() for template in tool.templates)


def _folded(text: str) -> str:
    return " ".join(text.lower().split())
