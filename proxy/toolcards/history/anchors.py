"""Setting cards into text at their anchors."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from toolcards.display.text import common_prefix_length
from toolcards.history.memory import KeptBlock
from toolcards.model.cards import Card
from toolcards.model.turns import Call, Opaque, Part, Text

_WORD = re.compile(r"\S+")


def weave(
    text: str, cards: Sequence[Card], blocks: Sequence[tuple[KeptBlock, Opaque]] = ()
) -> list[Part]:
    placed: list[tuple[int, float, Part]] = [
        (kept.anchor, kept.cards_before - 0.5, part) for kept, part in blocks
    ]
    for card in cards:
        call = Call(card.id, card.name, card.input, runner="backend", card=card)
        placed.append((card.anchor, card.index, call))
    parts: list[Part] = []
    done = 0
    for anchor, _, part in sorted(placed, key=lambda entry: entry[:2]):
        if text[done:anchor]:
            parts.append(Text(text[done:anchor]))
        parts.append(part)
        done = anchor
    return [*parts, Text(text[done:])] if text[done:] else parts


def move_anchors(cards: Sequence[Card], old: str, new: str) -> list[Card]:
    """Anchor the cards in an edited text.

    A card in the unchanged beginning or end keeps its place, and one in between goes to where the
    change starts. White space is not compared.
    """
    before, after = _Letters(old), _Letters(new)
    head = common_prefix_length(before.text, after.text)
    tail = common_prefix_length(before.text[head:][::-1], after.text[head:][::-1])
    moved = []
    for card in cards:
        count = before.count_before(card.anchor)
        if count > head:
            left = len(before.text) - count
            count = len(after.text) - left if left <= tail else head
        moved.append(replace(card, anchor=after.position_after(count)))
    return moved


class _Letters:
    """A text without its white space, and the way between positions in the two."""

    def __init__(self, text: str) -> None:
        self._words = [match.span() for match in _WORD.finditer(text)]
        self._counts = [0, *accumulate(end - start for start, end in self._words)]
        self.text = "".join(text[start:end] for start, end in self._words)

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
