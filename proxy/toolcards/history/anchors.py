"""Setting cards into text at their anchors."""

from collections.abc import Sequence

from msgspec.structs import replace

from toolcards.history.edits import move_positions
from toolcards.history.memory import KeptBlock
from toolcards.model.cards import Card
from toolcards.model.messages import Call, Opaque, Part, Result, Text


def weave(
    text: str,
    cards: Sequence[Card],
    blocks: Sequence[tuple[KeptBlock, Opaque]] = (),
    sent: Sequence[Call] = (),
) -> list[Part]:
    """`sent` are calls that the client ran, as it returned them. Each stands for its card."""
    placed: list[tuple[int, float, Part]] = [
        (kept.anchor, kept.cards_before - 0.5, part) for kept, part in blocks
    ]
    returned = {call.card.id: call for call in sent if call.card and call.runner == "client"}
    placed += ((card.anchor, card.index, returned.get(card.id) or _call(card)) for card in cards)
    parts: list[Part] = []
    done = 0
    for anchor, _, part in sorted(placed, key=lambda entry: entry[:2]):
        if text[done:anchor]:
            parts.append(Text(text[done:anchor]))
        parts.append(part)
        done = anchor
    return [*parts, Text(text[done:])] if text[done:] else parts


def _call(card: Card) -> Call:
    if card.runner == "backend":
        return Call(card.id, card.name, card.input, runner="backend", card=card)
    call_id = card.tool_use_id or card.id
    result = Result(call_id, card.outcome, card.state != "success")
    return Call(call_id, card.name, card.input, result, card=card)


def move_anchors(cards: Sequence[Card], old: str, new: str) -> list[Card]:
    """Anchor the cards in an edited text."""
    anchors = move_positions([card.anchor for card in cards], old, new)
    return [replace(card, anchor=anchor) for card, anchor in zip(cards, anchors, strict=True)]
