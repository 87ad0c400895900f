"""`toolcards changes`."""

import sys
from typing import Annotated

from typer import Argument

from toolcards.cli import options
from toolcards.cli.cards import User, opened
from toolcards.jsontext import member
from toolcards.store import sessions
from toolcards.store.database import StoreError


def changes(
    conversation: Annotated[str, Argument(metavar="CONVERSATION", hidden=True)],
    user: User = None,
    store: options.Store = None,
    config: options.ConfigFile = None,
) -> None:
    """Print a coding agent's changes for `git apply`. They are those of the latest branch."""
    from toolcards.backends.acp.folders import workspaces_folder  # slow to import
    from toolcards.workspaces.changes import Changes, find_workspace
    from toolcards.workspaces.programs import WorkspaceError
    from toolcards.workspaces.workspace import read_journal

    settings = options.settings(config, store=store)
    with opened(settings.store) as engine, engine.connect() as connection:
        by_user = sessions.latest_workspaces(connection, conversation)
    handles = [handle for name, handle in by_user.items() if user in (None, name)]
    if not handles:
        raise StoreError(f"The store has no conversation {conversation!r} with a coding agent.")
    if len(handles) > 1:
        raise StoreError("Several users have a conversation with this id. Name one with --user.")
    handle = handles[0]
    try:
        folder = find_workspace(workspaces_folder(settings), handle["workspace"])
        uploads = list(member(handle, "uploads").values())
        found = Changes(folder, handle["origin"], read_journal(folder).latest, uploads)
        found.write_patch(sys.stdout.buffer)
    except WorkspaceError as error:
        raise StoreError(str(error)) from None
