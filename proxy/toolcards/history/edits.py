"""Following places in a text through a user's edits. White space is not compared."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from toolcards.display.text import common_prefix_length

_WORD = re.compile(r"\S+")
_THOUGHT = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
# How many letters beside a place are looked for in the changed part of a text.
_CONTEXT = 16


def without_thoughts(text: str) -> str:
    """The text with blanks for its `<think>` blocks, which clients fold away and do not return."""
    return _THOUGHT.sub(lambda match: " " * len(match[0]), text)


def move_positions(positions: Sequence[int], old: str, new: str) -> list[int]:
    """Where these ascending positions of `old` are in `new`.

    A position stays beside the text before or after it, if either is unchanged. Where that leaves
    a choice it takes a line end, since clients join the pieces of a reply with one. Failing all
    that, it goes to where the change starts.
    """
    before, after = _Letters(old if "<think>" in new else without_thoughts(old)), _Letters(new)
    head = common_prefix_length(before.text, after.text)
    tail = common_prefix_length(before.text[::-1], after.text[::-1])
    counts = [before.count_before(position) for position in positions]
    places = sorted(set(counts))
    edges = [0, *places, len(before.text)]
    moved: dict[int, int] = {}
    floor = 0
    for previous, count, following in zip(edges, places, edges[2:], strict=False):
        left = len(before.text) - count
        lead = before.text[max(previous, count - _CONTEXT) : count]
        trail = before.text[count : min(following, count + _CONTEXT)]
        low = count if count <= head else after.find_once(lead, floor, len(lead))
        high = len(after.text) - left if left <= tail else after.find_once(trail, floor, 0)
        if low is None and high is None:
            start = max(head, floor)
            place = after.line_end(max(start, floor + 1), len(after.text) - tail) or start
        elif low is None or high is None:
            place = low or high or 0
        else:
            place = after.line_end(low, high) or low
        floor = moved[count] = max(floor, place)
    return [after.position_after(moved[count]) for count in counts]


class _Letters:
    """A text without its white space, and the way between positions in the two."""

    def __init__(self, text: str) -> None:
        self._words = [match.span() for match in _WORD.finditer(text)]
        self._counts = [0, *accumulate(end - start for start, end in self._words)]
        self.text = "".join(text[start:end] for start, end in self._words)
        gaps = zip(self._counts[1:], pairwise(self._words), strict=False)
        self._line_ends = [count for count, (a, b) in gaps if "\n" in text[a[1] : b[0]]]

    def count_before(self, position: int) -> int:
        word = bisect_right(self._words, position, key=lambda span: span[0]) - 1
        if word < 0:
            return 0
        start, end = self._words[word]
        return self._counts[word] + min(position, end) - start

    def position_after(self, count: int) -> int:
        if not count:
            return 0
        word = bisect_right(self._counts, count - 1) - 1
        return self._words[word][0] + count - self._counts[word]

    def find_once(self, letters: str, start: int, offset: int) -> int | None:
        """The count at `offset` in these letters, if they occur just once from `start` on."""
        found = self.text.find(letters, start) if letters else -1
        return found + offset if found >= 0 and self.text.find(letters, found + 1) < 0 else None

    def line_end(self, low: int, high: int) -> int | None:
        """The first count in this range at which a line ends. The start of the text is one."""
        at = bisect_left(self._line_ends, low)
        return next(
            (count for count in self._line_ends[at : at + 1] if low and count <= high), None
        )
