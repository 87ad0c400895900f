"""Plain words for a tool call and its result. Pure: no I/O and no clock."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from toolcards.display.calls import list_details, summarise_call
from toolcards.display.catalogue import find_tool
from toolcards.display.failure import explain_failure, reports_failure
from toolcards.display.model import Category, Display, ResultKind, ToolStyle
from toolcards.display.patches import changes_total
from toolcards.display.previews import preview
from toolcards.display.results import classify_result
from toolcards.display.text import one_line

__all__ = [
    "Category",
    "Display",
    "ResultKind",
    "ToolStyle",
    "describe",
    "preview",
    "reports_failure",
]

_NO_STYLES: Mapping[str, ToolStyle] = MappingProxyType({})
_NO_STYLE = ToolStyle()


def describe(
    name: str,
    input: Mapping[str, Any],
    result: str | None,
    *,
    failed: bool = False,
    styles: Mapping[str, ToolStyle] = _NO_STYLES,
) -> Display:
    """Describe a call. The result kind is `error` exactly when `failed`, whatever the text says."""
    if not failed and (total := changes_total(name, input)):
        return Display("file", "Changed files", (), "file_operation", one_line(total))
    tool = find_tool(name)
    style = styles.get(name, _NO_STYLE)
    kind: ResultKind | None = None
    outcome = None
    if failed:
        kind, outcome = "error", explain_failure(result or "")
    elif result is not None:
        kind, outcome = classify_result(tool, input, result)
    return Display(
        category=tool.category if style.category == "other" else style.category,
        summary=one_line(summarise_call(name, tool, input, style.summary)),
        details=list_details(tool, input),
        result_kind=kind,
        result_summary=None if outcome is None else one_line(outcome),
    )
