"""MindRoom's tags: `<tool id="1" state="start">call</tool>`, then `done` with `call\\nresult`."""

import re

from msgspec.structs import replace

from toolcards.display import reports_failure
from toolcards.markup.arguments import read_arguments
from toolcards.markup.cursor import END, Cursor, MalformedError, NotMarkupError, Reading
from toolcards.markup.dialect import Dialect, Form
from toolcards.markup.html import escape, read_attributes, read_body, unescape
from toolcards.model.cards import FINAL, NOT_RUN, Card
from toolcards.model.events import CallUpdate

NAME = "mindroom"
_INTERRUPTED = "(interrupted)"
_LONGEST_ATTRIBUTE = 256
_USUAL_TAG = re.compile(r'<tool id="([\w-]{1,64})" state="(start|done)">([^<]*)</tool>')


def _read_tag(cursor: Cursor) -> Reading[CallUpdate]:
    if usual := _USUAL_TAG.match(cursor.text, cursor.pos):
        cursor.pos = usual.end()
        return _update(*usual.groups())
    yield from cursor.expect("<tool")
    attributes = yield from read_attributes(cursor, _LONGEST_ATTRIBUTE)
    if not _opens_call(attributes):
        raise MalformedError if attributes else NotMarkupError
    body = yield from read_body(cursor, "tool", _opens_call)
    return _update(attributes["id"], attributes["state"], body)


def _opens_call(attributes: dict[str, str]) -> bool:
    return bool(attributes.get("id")) and attributes.get("state") in ("start", "done")


def _update(tool_use_id: str, state: str, body: str, raw: str = "") -> CallUpdate:
    if state == "done" and body == _INTERRUPTED:
        return CallUpdate(dialect=NAME, tool_use_id=tool_use_id, state="interrupted", raw=raw)
    call, _, result = body.partition("\n") if state == "done" else (body, "", "")
    call = unescape(call)
    name, _, arguments = call.partition("(")
    first_line, _, output = result.partition("\n")
    ended = state == "done" and first_line != _INTERRUPTED
    return CallUpdate(
        dialect=NAME,
        tool_use_id=tool_use_id,
        state="done" if ended else "running" if state == "start" else "interrupted",
        name=name.strip(),
        call=call or None,
        input=read_arguments(arguments.rstrip().removesuffix(")")) if call else None,
        result=unescape(result) if ended else unescape(output) or None,
        raw=raw,
    )


def _read_injected(delta: str) -> list[CallUpdate] | None:
    if not delta.startswith("<tool"):
        return None
    if usual := _USUAL_TAG.fullmatch(delta):
        return [_update(usual[1], usual[2], usual[3], delta)]
    cursor = Cursor()
    cursor.text, cursor.closed = delta, END
    updates = []
    while (start := cursor.pos) < len(delta):
        try:
            next(_read_tag(cursor))
        except StopIteration as done:
            updates.append(replace(done.value, raw=delta[start : cursor.pos]))
        except NotMarkupError:
            return None
    return updates


def _read_group_line(cursor: Cursor) -> Reading[None]:
    yield from cursor.one_of("<tool-group>", "</tool-group>")
    if (yield from cursor.peek()) != END:
        yield from cursor.one_of("\n", "\r\n")


def write_tag(card: Card, tag_id: str) -> str:
    """The tag that reports the card's present state."""
    call = escape(card.call).replace("\n", "&#10;")
    if card.state not in FINAL:
        return f'<tool id="{escape(tag_id)}" state="start">{call}</tool>'
    result = card.result or ""
    if card.state == "error" and not reports_failure(card.name, card.input, result):
        result = f"Error: {card.outcome}"  # the tag has no other way to say so
    elif card.state == "interrupted":
        result = f"{_INTERRUPTED}\n{card.output}"
    says_nothing = card.state == "interrupted" and not card.output
    body = _INTERRUPTED if says_nothing else f"{call}\n{escape(result)}"
    return f'<tool id="{escape(tag_id)}" state="done">{body}</tool>'


def _write(card: Card, number: int) -> str:
    tag_id = card.tool_use_id if card.dialect == NAME and card.tool_use_id else str(number)
    if card.state in ("success", "error"):
        return write_tag(card, tag_id)
    # A bare "(interrupted)" would not say which call it was.
    result = NOT_RUN if card.state == "pending" else _INTERRUPTED
    result += f"\n{card.output}" if card.output else ""
    return write_tag(replace(card, state="success", result=result), tag_id)


DIALECT = Dialect(
    NAME,
    forms=(
        Form("<tool", _read_tag),
        Form("<tool-group>", _read_group_line, first_column=True),
        Form("</tool-group>", _read_group_line, first_column=True),
    ),
    write=_write,
    injected=_read_injected,
)
