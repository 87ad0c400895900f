"""Line diffs, bounded in cost and size."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from toolcards.display.text import common_prefix_length, counted

# A sign and a line. The sign is "+", "-", " ", or "…" for a note about lines left out.
Row = tuple[str, str]

# The arguments in which agents give the text that they replace, and its replacement.
EDIT_KEYS = (
    ("old_string", "new_string"),
    ("old_text", "new_text"),
    ("old_str", "new_str"),
    ("oldString", "newString"),
    ("oldText", "newText"),
    ("old", "new"),
)

_CONTEXT = 3
_MOST_COMPARED = 3000
_MOST_ROWS = 4000


def diff(old: list[str], new: list[str], most_compared: int = _MOST_COMPARED) -> list[Row]:
    rows: list[Row] = []
    blocks = list(_blocks(old, new, most_compared))
    for number, (same, removed, added) in enumerate(blocks):
        if not same:
            rows += [("-", line) for line in removed] + [("+", line) for line in added]
            continue
        head = 0 if number == 0 else _CONTEXT
        tail = 0 if number == len(blocks) - 1 else _CONTEXT
        if (skipped := len(added) - head - tail) > _CONTEXT:
            rows += [(" ", line) for line in added[:head]]
            rows.append(("…", counted(skipped, "unchanged line")))
            added = added[head + skipped :]
        rows += [(" ", line) for line in added]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [("…", counted(len(rows) - _MOST_ROWS, "more line"))]
    return rows


def _blocks(
    old: list[str], new: list[str], most_compared: int
) -> Iterator[tuple[bool, list[str], list[str]]]:
    """Runs of lines, and whether each is the same on both sides."""
    start = common_prefix_length(old, new)
    end = common_prefix_length(old[start:][::-1], new[start:][::-1])
    before, after = old[start : len(old) - end], new[start : len(new) - end]
    if start:
        yield True, old[:start], old[:start]
    if max(len(before), len(after)) > most_compared:  # matching takes quadratic time
        yield False, before, after
    else:
        for tag, a, b, c, d in SequenceMatcher(None, before, after).get_opcodes():
            yield tag == "equal", before[a:b], after[c:d]
    if end:
        yield True, old[-end:], old[-end:]
