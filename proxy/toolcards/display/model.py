"""The values that this package takes and returns."""

from typing import Literal

import msgspec

Category = Literal["file", "search", "command", "web", "task", "notebook", "other"]

ResultKind = Literal[
    "todo_success",
    "file_contents",
    "file_operation",
    "search_results",
    "no_results",
    "directory_listing",
    "package_install",
    "git_operation",
    "docker_operation",
    "error",
    "success",
    "web_content",
    "notebook_operation",
    "long_output",
    "generic",
]


class ToolStyle(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A `[tools.<name>]` table. A field left at its default keeps the built-in behaviour."""

    category: Category = "other"
    summary: str = ""


class Display(msgspec.Struct, frozen=True):
    """A card's public `display` field. All of it is plain text, which a view must escape."""

    category: Category
    summary: str
    details: tuple[tuple[str, str], ...] = ()
    result_kind: ResultKind | None = None
    result_summary: str | None = None
