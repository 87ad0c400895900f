"""Lines in a tag: `<tool>`, then `name: ...`, `args: {...}` and `status: ...`, then `</tool>`."""

import re
from typing import Any

from toolcards.jsontext import Json, dumps
from toolcards.markup.cursor import Cursor, MalformedError, Reading
from toolcards.markup.dialect import Dialect, Form
from toolcards.markup.json_value import fields_of, read_value, update_of
from toolcards.model.cards import Card
from toolcards.model.events import CallUpdate

NAME = "line_tag"
_KEYS = ("name:", "args:", "status:", "id:", "result:", "error:")
_INDENT = re.compile(r"[ \t]*")
_BARE = re.compile(r"[^<\n]*")
_WORD = re.compile(r"[\w.-]+")


def _read(cursor: Cursor) -> Reading[CallUpdate]:
    yield from cursor.expect("<tool>")
    yield from cursor.space()
    fields: Json = {}
    key = yield from cursor.one_of(*_KEYS)
    while key != "</tool>":
        if key[:-1] in fields:
            raise MalformedError
        yield from cursor.run(_INDENT)
        if (yield from cursor.peek()) in ('"', "{"):
            fields[key[:-1]] = yield from read_value(cursor)
        else:
            fields[key[:-1]], ended = yield from _read_bare(cursor)
            if ended:
                break
        yield from cursor.space()
        key = yield from cursor.one_of("</tool>", *_KEYS, error=MalformedError)
    return update_of(fields, NAME)


def _read_bare(cursor: Cursor) -> Reading[tuple[str, bool]]:
    """The rest of the line, and whether the closer ended it."""
    parts: list[str] = []
    while True:
        parts.append((yield from cursor.run(_BARE)))
        if not (yield from cursor.prefix("<")):
            return "".join(parts).strip(), False
        seen = yield from cursor.prefix("/tool>" if (yield from cursor.peek()) == "/" else "tool>")
        if seen == "tool>":
            raise MalformedError
        if seen == "/tool>":
            return "".join(parts).strip(), True
        parts.append("<" + seen)


def _write(card: Card, number: int) -> str:
    lines = "".join(f"{key}: {_spell(value)}\n" for key, value in fields_of(card).items())
    return f"<tool>\n{lines}</tool>"


def _spell(value: Any) -> str:
    return value if isinstance(value, str) and _WORD.fullmatch(value) else dumps(value).decode()


DIALECT = Dialect(NAME, (Form("<tool>", _read, drafted=True),), _write)
