"""`toolcards cards` and `toolcards prune`."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, get_args

import sqlalchemy as sa
from typer import Argument, Option

from toolcards.cli import options
from toolcards.cli.terminal import print_card, print_table
from toolcards.config.explain import suggest
from toolcards.config.model import ConfigError
from toolcards.display.text import counted
from toolcards.jsontext import Json, dumps
from toolcards.model.cards import State
from toolcards.store import reads, schema
from toolcards.store.database import StoreError, cause, open_engine
from toolcards.store.prune import matching

_LISTED = 20
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")

User = Annotated[str | None, Option(metavar="ID", help="Only this user's.")]
Conversation = Annotated[str | None, Option(metavar="ID", help="Only this conversation's.")]


@contextmanager
def opened(location: str) -> Iterator[sa.Engine]:
    engine = open_engine(location, create=False)
    try:
        yield engine
    except sa.exc.SQLAlchemyError as error:
        raise StoreError(f"The store failed: {cause(error)}") from None
    finally:
        engine.dispose()


def cards(
    card_id: Annotated[str | None, Argument(metavar="ID", hidden=True)] = None,
    tool: Annotated[str | None, Option(metavar="NAME", help="Only calls of this tool.")] = None,
    state: Annotated[str | None, Option(metavar="STATE", help="Only calls in this state.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Only this model's.")] = None,
    user: User = None,
    conversation: Conversation = None,
    limit: Annotated[
        int | None,
        Option(
            min=1, metavar="COUNT", help="The most to list.", show_default="20, or all with --jsonl"
        ),
    ] = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Export as JSON Lines.")] = False,
    store: options.Store = None,
    config: options.ConfigFile = None,
) -> None:
    """List stored calls, newest first, or show the one with this ID."""
    settings = options.settings(config, store=store)
    if state is not None and state not in get_args(State):
        raise ConfigError(f"--state cannot be {state!r}. {suggest(state, get_args(State))}")
    wanted = {"id": card_id, "name": tool, "state": state, "model": model}
    conditions = [
        schema.cards.c[key] == value for key, value in wanted.items() if value is not None
    ]
    conditions += matching(conversation=conversation)
    if user is not None:
        conditions.append(sa.or_(schema.cards.c.user == user, schema.cards.c.user_name == user))
    with opened(settings.store) as engine, engine.connect() as connection:
        rows = reads.list_cards(connection, conditions, limit or (None if jsonl else _LISTED))
        found = ({**row.public(settings.tools), "usage": usage} for row, usage in rows)
        if jsonl and not card_id:
            sys.stdout.buffer.writelines(dumps(card) + b"\n" for card in found)
            return
        listed = list(found)
    if not card_id and not listed:
        print("No stored call matches.")
    elif not card_id:
        print_table(map(_with_people, listed), "id", "started_at", "user", "allowed by")
    elif not listed:
        raise StoreError(f"The store has no call {card_id!r}. `toolcards cards` lists the ids.")
    elif jsonl:
        sys.stdout.buffer.write(dumps(listed[0]) + b"\n")
    else:
        print_card(listed[0])


def _with_people(card: Json) -> Json:
    by = card["decided_by"] or ""
    if by == "always":
        by = f"grant {card['grant']}"
    elif by.startswith("user"):
        by = "user"
    allowed_by = by if card["approval"] == "allowed" else ""
    return {**card, "user": card["user_name"] or card["user"], "allowed by": allowed_by}


def prune(
    older_than: Annotated[str | None, Option(metavar="AGE", help="Such as 30d or 12h.")] = None,
    user: User = None,
    conversation: Conversation = None,
    store: options.Store = None,
    config: options.ConfigFile = None,
) -> None:
    """Delete replies. One goes, with its calls and workspace, if it meets every condition."""
    before = None
    if older_than is not None:
        if not (age := _AGE.fullmatch(older_than.strip())):
            raise ConfigError(
                "--older-than takes a number and a unit (s, m, h, d, w), such as 30d."
            )
        before = time.time() - float(age[1]) * _UNITS[age[2]]
    # An empty value is far more often an unset shell variable than a wish to delete.
    if "" in (user, conversation) or not matching(before, user, conversation):
        raise ConfigError("Say what to delete: --older-than AGE, --user ID or --conversation ID.")
    from toolcards.server.retention import delete_turns  # slow to import

    settings = options.settings(config, store=store)
    with opened(settings.store) as engine:
        replies, calls, workspaces = delete_turns(engine, settings, before, user, conversation)
    print(f"Deleted {counted(replies, 'reply', 'replies')} and {counted(calls, 'call')}.")
    if workspaces:
        print(f"Deleted {counted(workspaces, 'workspace')}.")
