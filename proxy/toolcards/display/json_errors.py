"""Failures reported as a JSON object, whole or cut short."""

import re
from typing import Any

import msgspec

from toolcards.display.text import as_text

CUT_MARK = "…"
MAX_CUT_SCAN = 8192
# With the second, Hermes says that it did not run a command.
_FAILED_STATUSES = ("error", "pending_approval")


class _Report(msgspec.Struct):
    """The top-level fields that matter. The decoder skips all others without building them."""

    error: Any = None
    status: Any = None
    success: Any = None
    message: Any = None
    output: Any = None
    stderr: Any = None
    exit_code: Any = None
    returncode: Any = None
    exit_code_camel: Any = msgspec.field(default=None, name="exitCode")
    is_error_snake: Any = msgspec.field(default=None, name="is_error")
    is_error: Any = msgspec.field(default=None, name="isError")


_decode = msgspec.json.Decoder(_Report).decode
# Hermes adds notes for its model after a result, such as one about a repeated failure.
_NOTE = re.compile(r"}\n\n\[[A-Z]")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_FAILED_FIELD = re.compile(
    r"""
      "error" \s*+:\s*+ (?: "(?P<reason>(?:[^"\\]++|\\.)++) | [{[]\s*+[^]}] | t | -?[1-9] )
    | "status" \s*+:\s*+ "(?:error|pending_approval)"
    | "(?:exit_code|exitCode|returncode)" \s*+:\s*+ -?[1-9]
    | "success" \s*+:\s*+ f
    | "(?:isError|is_error)" \s*+:\s*+ t
    """,
    re.VERBOSE,
)


def json_error(result: str) -> str | None:
    """The reason, possibly empty, if the result is an object that reports failure. Else None."""
    note = _NOTE.search(result)
    try:
        report = _decode(result[: note.start() + 1] if note else result)
    except (ValueError, RecursionError):
        return _cut_error(result[:-1][:MAX_CUT_SCAN]) if result.endswith(CUT_MARK) else None
    if report.error:
        nested = report.error.get("message") if isinstance(report.error, dict) else None
        return as_text(nested or (report.message if report.error is True else report.error))
    flagged = report.success is False or report.is_error is True or report.is_error_snake is True
    if flagged or report.status in _FAILED_STATUSES:
        return as_text(report.message)
    codes = report.exit_code, report.exit_code_camel, report.returncode
    if code := next((code for code in codes if type(code) is int and code), None):
        said = as_text(report.stderr or report.output).strip()
        return said.rpartition("\n")[2] or f"Exit code {code}"
    return None


def _cut_error(text: str) -> str | None:
    depth = 0
    for token in _TOKEN.finditer(text):
        mark = text[token.start()]
        if mark in "{[":
            depth += 1
        elif mark in "}]":
            depth -= 1
            if depth == 0:
                return None
        elif depth == 1 and (field := _FAILED_FIELD.match(text, token.start())):
            return field["reason"] or ""
    return None
