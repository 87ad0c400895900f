"""A JSON object in a tag: `<tool>{"name": ..., "args": ..., "status": ...}</tool>`."""

from toolcards.jsontext import as_text
from toolcards.markup.cursor import Cursor, MalformedError, Reading
from toolcards.markup.dialect import Dialect, Form
from toolcards.markup.json_value import fields_of, read_value, update_of
from toolcards.model.cards import Card
from toolcards.model.events import CallUpdate

NAME = "json_tag"


def _read(cursor: Cursor) -> Reading[CallUpdate]:
    yield from cursor.expect("<tool>")
    yield from cursor.space()
    yield from cursor.expect("{")
    update = update_of((yield from read_value(cursor, "{")), NAME)
    yield from cursor.space()
    yield from cursor.expect("</tool>", MalformedError)
    return update


def _write(card: Card, number: int) -> str:
    return f"<tool>{as_text(fields_of(card))}</tool>"


DIALECT = Dialect(NAME, (Form("<tool>", _read, drafted=True),), _write)
