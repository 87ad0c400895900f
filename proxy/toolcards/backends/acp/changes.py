"""The card that ends a turn which changed files, and the links in it. These block."""

import secrets
from pathlib import Path
from typing import IO
from urllib.parse import quote

from toolcards.display.patches import CHANGES
from toolcards.display.text import counted, one_line
from toolcards.jsontext import Json, member, well_formed
from toolcards.model.cards import ResultFile
from toolcards.model.events import CallUpdate
from toolcards.workspaces.changes import ChangedFile, Changes
from toolcards.workspaces.workspace import Workspace

DIALECT = "workspace"
# What a link opens, unless it is the file at a path. No path begins with a slash.
REVIEW, PATCH, WHOLE_PATCH = "/review", "/patch", "/whole"
_NAMES = {REVIEW: "Review in the viewer", PATCH: "changes.patch", WHOLE_PATCH: "all-changes.patch"}
_MOST_LISTED = 96
_STATUS = {"A": "new", "D": "deleted", "R": "renamed"}


def changes_card(workspace: Workspace, handle: Json, public_url: str) -> CallUpdate | None:
    """The turn has its checkpoint."""
    span = {
        "workspace": workspace.name,
        "origin": handle["origin"],
        "before": handle["unreported"],
        "after": workspace.journal.turns[handle["turn"]].after,
        "uploads": sorted(member(handle, "uploads").values()),
    }
    changes = Changes(workspace.folder, span["before"], span["after"], span["uploads"])
    if not (files := changes.files()):
        return None
    listed = files[:_MOST_LISTED]
    targets = [REVIEW, PATCH, *[WHOLE_PATCH] * bool(handle.get("has_changed"))]
    targets += (file.path for file in listed if file.status != "D")
    links = {secrets.token_urlsafe(18): target for target in targets}
    lines = list(map(_line, listed))
    lines += [f"and {len(files) - len(listed):,} more"] * (len(files) > len(listed))
    added, removed = (sum(file.lines[at] for file in files if file.lines) for at in (0, 1))
    total = f"{counted(len(files), 'file')}, +{added:,} -{removed:,}"
    base = f"{public_url}/links/{handle['turn']}"
    return CallUpdate(
        dialect=DIALECT,
        state="success",
        name=CHANGES,
        call=f"{CHANGES}({total})",
        input={"total": total, "files": "\n".join(lines)},
        result=changes.shown(),
        # A name that is no UTF-8 would not survive the store as it is.
        extra={**span, "links": {t: quote(p, errors="surrogateescape") for t, p in links.items()}},
        attachments=tuple(_link(f"{base}/{token}", target) for token, target in links.items()),
    )


def write_download(workspaces: Path, span: Json, target: str, into: IO[bytes]) -> None:
    """`span` is a card's `extra`. Raises WorkspaceError."""
    before = span["origin" if target == WHOLE_PATCH else "before"]
    changes = Changes.of(workspaces, span["workspace"], before, span["after"], span["uploads"])
    if target in (PATCH, WHOLE_PATCH):
        changes.write_patch(into)
    else:
        changes.write_file(target, into)


def download_name(target: str) -> str:
    return well_formed(_NAMES.get(target) or target.rpartition("/")[2])


def _link(base: str, target: str) -> ResultFile:
    name = "" if target == REVIEW else quote(download_name(target), safe="")
    return ResultFile(well_formed(_NAMES.get(target, target)), "", f"{base}/{name}")


def _line(file: ChangedFile) -> str:
    lines = "+{:,} -{:,}".format(*file.lines) if file.lines else "binary or large"
    words = ", ".join(filter(None, (_STATUS.get(file.status), lines)))
    return f"{one_line(well_formed(file.path), 300)} ({words})"
