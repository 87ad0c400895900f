"""What the history rebuild did to a request."""

import json
import re

from toolcards.display.diffs import diff
from toolcards.jsontext import Json, loads
from toolcards.runs.activity import RebuildReport

_MOST_COMPARED_BYTES = 2_000_000
# A message is one JSON string. It is shown in lines, which end at its own line ends and tool tags.
_BREAK = re.compile(r"(?<=[^\\]\\n)(?!\"?$)|(?<=</tool>)(?!\"?$)|(?<=[^\"])(?=<tool[ >])")


def explain(report: RebuildReport) -> Json:
    """The diff is null where the bodies are too large to compare."""
    small = max(len(report.received), len(report.sent)) <= _MOST_COMPARED_BYTES
    return {
        "changes": [change._asdict() for change in report.changes],
        "diff": diff(_lines(report.received), _lines(report.sent)) if small else None,
    }


def _lines(body: bytes) -> list[str]:
    # Sorted, and without the commas at line ends, so that only a real change differs.
    text = json.dumps(loads(body), indent=2, sort_keys=True, ensure_ascii=False)
    lines = []
    for line in text.split("\n"):
        first, *rest = _BREAK.split(line.removesuffix(","))
        indent = " " * (len(first) - len(first.lstrip(" ")) + 2)
        lines += [first, *(indent + part for part in rest)]
    return lines
