"""A `json` or `tool` code fence that holds `{"tool_call": {...}}`."""

import re

from toolcards.jsontext import as_text
from toolcards.markup.cursor import Cursor, MalformedError, Reading
from toolcards.markup.dialect import Dialect, Form
from toolcards.markup.json_value import fields_of, read_value, update_of
from toolcards.model.cards import Card
from toolcards.model.events import CallUpdate

NAME = "json_fence"
_TICKS = re.compile(r"`*")
_LINE_SPACE = re.compile(r"[ \t\r]*")


def _read(cursor: Cursor) -> Reading[CallUpdate]:
    yield from cursor.expect("```")
    marker = "```" + (yield from cursor.run(_TICKS, most=16))
    yield from cursor.run(_LINE_SPACE, most=16)
    yield from cursor.one_of("json", "tool", "JSON")
    yield from cursor.run(_LINE_SPACE, most=16)
    yield from cursor.expect("\n")
    yield from cursor.space(most=256)
    yield from cursor.expect("{")
    yield from cursor.space(most=256)
    yield from cursor.expect('"tool_call"')
    value = yield from read_value(cursor, '{"tool_call"')
    update = update_of(value["tool_call"], NAME)
    yield from cursor.space()
    yield from cursor.expect(marker, MalformedError)
    return update


def _write(card: Card, number: int) -> str:
    return f"```json\n{as_text({'tool_call': fields_of(card)})}\n```"


DIALECT = Dialect(NAME, (Form("```", _read, own_line=True, drafted=True, trailer="`"),), _write)
