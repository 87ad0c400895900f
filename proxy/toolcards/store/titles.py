"""Searching by a card's title, which is not stored: it depends on the release and on the config.

A title is made of fixed wording, counts, and pieces of the call's name and input. So each other
word of the search must occur in those columns. The database tests that, and titles are computed
only for the cards that pass.
"""

import re
from collections.abc import Mapping

import sqlalchemy as sa

from toolcards.display import ToolStyle
from toolcards.display.catalogue import TOOL_NAMES, find_tool
from toolcards.store.rows import CardRow
from toolcards.store.schema import cards

SOURCES = [sa.type_coerce(c, sa.Text) for c in (cards.c.name, cards.c.input, cards.c.extra)]
_MOST_WORDS = 4
_WORD = re.compile(r"[^\W_]+")
_PLACEHOLDER = re.compile(r"\{[\w|-]+\}")
# A template such as `{width}px` makes a word that is neither wording nor argument.
_JOINED = re.compile(r"\w\{|\}[\w{]")
# What a title can say besides its template: the notes, and the name of a nameless tool.
_OTHER_WORDING = "from lines changes every occurrence tasks pending in progress completed tool"
_TEMPLATES = [template for name in TOOL_NAMES for template in find_tool(name).templates]
# A title does not depend on the result, which can be large.
_COLUMNS = [sa.null().label("result") if c is cards.c.result else c for c in cards.c]


class TitleSearch:
    def __init__(self, text: str, styles: Mapping[str, ToolStyle]) -> None:
        self._text = _folded(text)
        self._styles = styles

    def words(self) -> list[str]:
        """Each of these occurs in one of the `SOURCES` of every card whose title matches."""
        own = [style.summary for style in self._styles.values()]
        if any(map(_JOINED.search, own)):
            return []
        fixed = _PLACEHOLDER.sub(" ", " ".join([*_TEMPLATES, *own, _OTHER_WORDING])).lower()
        words = [
            word
            for word in _WORD.findall(self._text)
            if word not in fixed
            and not word.isdigit()
            and (word.isascii() or word == word.upper())  # SQLite folds only ASCII letters
        ]
        return sorted(words, key=len, reverse=True)[:_MOST_WORDS]

    def among(self, connection: sa.Connection, *where: sa.ColumnElement[bool]) -> list[CardRow]:
        """The cards whose title has the text. They come without their results."""
        query = sa.select(*_COLUMNS).where(*where).execution_options(yield_per=100)
        with connection.execute(query) as rows:
            return [row for row in map(CardRow.of, rows) if self._text in self._title(row)]

    def _title(self, row: CardRow) -> str:
        return _folded(row.card.display(self._styles).summary)


def _folded(text: str) -> str:
    return " ".join(text.lower().split())
