"""Showing cards on a terminal. What a model or tool wrote cannot steer it."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from toolcards.display.shell import command_line
from toolcards.display.text import one_line
from toolcards.jsontext import Json, as_text, well_formed

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {"success": "green", "error": "red", "running": "cyan", "interrupted": "yellow"}
_PIPE_WIDTH = 260


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], well_formed(text))


def print_table(cards: Iterable[Json], *columns: str) -> None:
    """`columns` are card fields, which stand before the state, the tool and its summaries."""
    table = Table(box=None, pad_edge=False)
    for name in (*columns, "state"):
        table.add_column(name, no_wrap=True, min_width=32 if name == "id" else None)
    for name in ("tool", "call", "result"):
        table.add_column(name, overflow="fold")
    for card in cards:
        display = card["display"]
        call = command_line(card["input"]) if display.category == "command" else ""
        words = (card["name"], one_line(call) or display.summary, display.result_summary or "")
        table.add_row(
            *(_cell(card[name]) for name in columns),
            Text(card["state"], _COLOURS.get(card["state"], "")),
            *map(_cell, words),
        )
    _print(table)


def print_rows(rows: Sequence[Json]) -> None:
    table = Table(box=None, pad_edge=False)
    for name, value in rows[0].items():
        table.add_column(name, justify="right" if type(value) is int else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(f"{v:,}" if type(v) is int else v) for v in row.values()))
    _print(table)


def _print(table: Table) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(table)


def print_card(card: Json) -> None:
    fields = {**card, "display": None, "result": None, "summary": card["display"].summary}
    for name, value in fields.items():
        if value not in (None, ""):
            print(f"{name:<13}{_cell(value).plain}")
    if card["result"] is not None:
        print(f"\n{printable(card['result'])}")


def _cell(value: object) -> Text:
    return Text(printable(as_text(value)).replace("\n", "\\n"))
