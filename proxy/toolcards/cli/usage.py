"""`toolcards usage`."""

import sys
import time
from typing import Annotated

from typer import Option

from toolcards.cli import options
from toolcards.cli.cards import User, opened
from toolcards.cli.terminal import print_rows
from toolcards.jsontext import Json, dumps
from toolcards.store.usage import totals
from toolcards.store.writes import DAY

_COUNTS = ("turns", "calls", "input_tokens", "output_tokens", "incomplete")


def usage(
    days: Annotated[
        int | None, Option(min=1, metavar="COUNT", help="Only the last days, with today.")
    ] = None,
    user: User = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Export as JSON Lines.")] = False,
    store: options.Store = None,
    config: options.ConfigFile = None,
) -> None:
    """Total turns, calls and tokens by user and model."""
    first_day = int(time.time() // DAY) - days + 1 if days else 0
    with opened(options.settings(config, store=store).store) as engine, engine.connect() as db:
        daily = totals(db, max(0, first_day))
    rows: dict[tuple[str, str], Json] = {}
    for total in daily:
        blank = {"user": total.user, "user_name": "", "model": total.model}
        row = rows.setdefault((total.user, total.model), blank | dict.fromkeys(_COUNTS, 0))
        row["user_name"] = total.user_name or row["user_name"]
        row.update((name, row[name] + getattr(total, name)) for name in _COUNTS)
    found = [rows[key] for key in sorted(rows) if user in (None, key[0], rows[key]["user_name"])]
    if jsonl:
        sys.stdout.buffer.writelines(dumps(row) + b"\n" for row in found)
    elif found:
        print_rows(found)
        if any(row["incomplete"] for row in found):
            print(
                "`incomplete` counts the requests whose backend reported only some tokens, or none."
            )
    else:
        print("No usage is stored for this.")
