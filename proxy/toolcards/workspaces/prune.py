"""Deleting workspaces."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from toolcards.workspaces.files import remove
from toolcards.workspaces.project import SHARED, lock_of_shared
from toolcards.workspaces.workspace import BusyError, Lock

# Enough for a proxy to end an idle agent, and not to wait for a turn.
_WAIT_SECONDS = 10.0
_DAY = 86_400


def delete_workspaces(workspaces: Path, names: Collection[str]) -> int:
    """Counts those that it deleted. One whose agent is in a turn stays."""
    deleted = 0
    for project in filter(Path.is_dir, list(workspaces.glob("[0-9a-f]" * 16))):
        for folder in list(project.glob("*-*")):
            if folder.name in names or _was_never_filled(folder):
                with suppress(BusyError), Lock(folder).held(_WAIT_SECONDS):
                    remove(folder)
                    deleted += 1
        with lock_of_shared(project):
            if not any(project.glob("*-*")):
                remove(project / SHARED)
    return deleted


def _was_never_filled(folder: Path) -> bool:
    """A proxy was killed while it made this one, so no turn names it."""
    with suppress(FileNotFoundError):
        is_old = folder.stat().st_mtime < time.time() - _DAY
        return is_old and not (folder / "turns.json").exists()
    return False
