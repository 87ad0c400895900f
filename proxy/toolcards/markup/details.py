"""`<details type="tool_calls" ...>`, as Open WebUI pipes emit it."""

from typing import Literal

from toolcards.jsontext import as_input, as_text, dumps, loads, well_formed
from toolcards.markup.cursor import Cursor, MalformedError, NotMarkupError, Reading
from toolcards.markup.dialect import Dialect, Form
from toolcards.markup.html import escape, read_attributes, read_body, unescape
from toolcards.model.cards import Card, State
from toolcards.model.events import CallUpdate

NAME = "details"


def _read(cursor: Cursor) -> Reading[CallUpdate]:
    yield from cursor.expect("<details")
    attributes = yield from read_attributes(cursor)
    if attributes.get("type") != "tool_calls":
        raise NotMarkupError
    if not attributes.get("name"):
        raise MalformedError
    body = (yield from read_body(cursor, "details", lambda _: True)).strip()
    if body.startswith("<summary"):
        body = body.partition("</summary>")[2].strip()
    result = attributes.get("result", unescape(body) or None)
    arguments = attributes.get("arguments")
    state: State | Literal["done"] = "running"
    if attributes.get("status") in ("failed", "error"):
        state = "error"
    elif attributes.get("done", "false" if result is None else "true").lower() == "true":
        state = "done"
    return CallUpdate(
        dialect=NAME,
        state=state,
        tool_use_id=attributes.get("id") or None,
        name=attributes["name"],
        input=None if arguments is None else as_input(_unquote(arguments)),
        result=None if result is None or state == "running" else _unquote(result),
    )


def _unquote(text: str) -> str:
    """Pipes serialise a value even when it is already a string."""
    if text.startswith('"'):
        try:
            return well_formed(loads(text))
        except ValueError:
            pass
    return text


def _write(card: Card, number: int) -> str:
    attributes = {
        "type": "tool_calls",
        "done": "true",
        "id": card.tool_use_id,
        "name": card.name,
        "arguments": as_text(card.input),
        "result": dumps(card.outcome).decode(),
        "status": None if card.state == "success" else "failed",
    }
    spelled = " ".join(f'{key}="{escape(value)}"' for key, value in attributes.items() if value)
    return f"<details {spelled}>\n<summary>Tool Executed</summary>\n</details>"


DIALECT = Dialect(NAME, (Form("<details", _read),), _write)
