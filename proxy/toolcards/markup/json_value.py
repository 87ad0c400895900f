"""What the JSON dialects share: reading one value as it arrives, and the call that it describes."""

import re
from typing import Any, Literal

from toolcards.jsontext import Json, as_input, as_text, id_text, loads, objects, string, well_formed
from toolcards.markup.cursor import Cursor, MalformedError, Reading
from toolcards.model.cards import Card, ResultFile, State
from toolcards.model.events import CallUpdate

MAX_DEPTH = 100

# Outside strings JSON has no `<` or backtick. So two overlapping candidates always disagree about
# being inside a string, and a third opener ends one of them.
_BETWEEN_TOKENS = re.compile(r"[ \t\r\n,:0-9.+\-Eaeflnrstu]*")
_STRING_PART = re.compile(r'(?:[^"\\\n]++|\\.)*+')
_STATES: dict[str, State | Literal["done"]] = {
    "running": "running",
    "in_progress": "running",
    "success": "success",
    "completed": "done",
    "done": "done",
    "error": "error",
    "failed": "error",
    "interrupted": "interrupted",
}


def read_value(cursor: Cursor, opened: str = "") -> Reading[Any]:
    """Read an object, array or string. `opened` is the start of an object, if already taken."""
    parts = [opened]
    depth = 1 if opened else 0
    while True:
        if depth:
            parts.append((yield from cursor.run(_BETWEEN_TOKENS)))
        char = yield from cursor.next()
        parts.append(char)
        if char == '"':
            yield from _read_string(cursor, parts)
        elif char in "{[" and depth < MAX_DEPTH:
            depth += 1
        elif char in "}]" and depth:
            depth -= 1
        else:
            raise MalformedError
        if not depth:
            try:
                return loads("".join(parts))
            except ValueError:
                raise MalformedError from None


def _read_string(cursor: Cursor, parts: list[str]) -> Reading[None]:
    while True:
        parts.append((yield from cursor.run(_STRING_PART)))
        char = yield from cursor.next()
        parts.append(char)
        if char == '"':
            return
        if char != "\\":
            raise MalformedError
        escaped = yield from cursor.next()  # the delta ended between the two
        if escaped == "\n":
            raise MalformedError
        parts.append(escaped)


def update_of(fields: Any, dialect: str) -> CallUpdate:
    name = fields.get("name") if isinstance(fields, dict) else None
    if not isinstance(name, str) or not name.strip():
        raise MalformedError
    tool_use_id = fields.get("id")
    arguments = next((fields[key] for key in ("args", "arguments", "input") if key in fields), None)
    result = fields.get("result")
    if result is None:
        result = fields.get("error") or None
    return CallUpdate(
        dialect=dialect,
        state=_STATES.get(as_text(fields.get("status")).lower(), "pending"),
        tool_use_id=None if tool_use_id in (None, "") else well_formed(as_text(tool_use_id)),
        name=well_formed(name.strip()),
        input=as_input(arguments),
        result=None if result is None else well_formed(as_text(result)),
        progress=well_formed(string(fields, "progress")) or None,
        parent_id=well_formed(id_text(fields, "parent")) or None,
        attachments=tuple(map(_result_file, objects(fields.get("attachments")))),
    )


def _result_file(fields: Json) -> ResultFile:
    return ResultFile(*(well_formed(string(fields, key)) for key in ResultFile.__struct_fields__))


def fields_of(card: Card) -> Json:
    """The inverse of `update_of`. The forms have no interrupted state, so that is an error."""
    cut = card.state in ("interrupted", "running")
    fields = {
        "id": card.tool_use_id,
        "name": card.name,
        "args": card.input,
        "status": "error" if cut else card.state,
        "result": card.outcome if cut or card.progress else card.result,
    }
    return {key: value for key, value in fields.items() if value is not None}
