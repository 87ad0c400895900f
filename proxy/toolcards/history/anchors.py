"""Setting cards into text at their anchors."""

from collections.abc import Sequence

from msgspec.structs import replace

from toolcards.history.edits import move_positions
from toolcards.history.memory import KeptBlock
from toolcards.model.cards import Card
from toolcards.model.messages import Call, Opaque, Part, Text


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
    """Anchor the cards in an edited text."""
    anchors = move_positions([card.anchor for card in cards], old, new)
    return [replace(card, anchor=anchor) for card, anchor in zip(cards, anchors, strict=True)]
