"""Deleting turns, with their calls, workspaces and totals."""

import asyncio
import logging
import time

import sqlalchemy as sa

from toolcards.backends.acp.folders import workspaces_folder
from toolcards.config.model import Config
from toolcards.store import prune
from toolcards.store.database import StoreError
from toolcards.store.store import Store
from toolcards.store.writes import DAY
from toolcards.workspaces.prune import delete_workspaces

log = logging.getLogger("toolcards.store")

_EVERY_SECONDS = 3600.0


def delete_turns(
    engine: sa.Engine,
    config: Config,
    before: float | None,
    user: str | None = None,
    conversation: str | None = None,
) -> tuple[int, int, int]:
    """Counts the turns, calls and workspaces. It blocks."""
    conditions = prune.matching(before, user, conversation)
    # These go first, since nothing but a turn leads to one.
    names = prune.workspaces_of(engine, conditions)
    workspaces = delete_workspaces(workspaces_folder(config), names)
    if conversation is None:
        prune.delete_usage(engine, before, user)
    return *prune.delete_replies(engine, conditions), workspaces


async def delete_old_continually(store: Store, config: Config) -> None:
    def delete(_: sa.Connection) -> int:
        return delete_turns(store.engine, config, time.time() - days * DAY)[0]

    while days := config.retention_days or 0:
        try:
            turns = await store.browse(delete)
        except StoreError as error:
            log.error("Could not delete old replies: %s", error)
        else:
            if turns:
                log.info("Deleted %d replies that were older than the retention time.", turns)
        await asyncio.sleep(_EVERY_SECONDS)
