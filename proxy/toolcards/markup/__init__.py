"""Finding tool calls in reply text, and writing them back."""

from collections.abc import Sequence
from functools import cache

from toolcards.markup import details, hermes, json_fence, json_tag, line_tag, mindroom
from toolcards.markup.dialect import Dialect, Grammar
from toolcards.model.cards import Card

DIALECTS: dict[str, Dialect] = {
    module.DIALECT.name: module.DIALECT
    for module in (mindroom, json_tag, line_tag, json_fence, details, hermes)
}


@cache
def grammar(names: tuple[str, ...] = tuple(DIALECTS)) -> Grammar:
    return Grammar(DIALECTS[name] for name in names)


def write_inline(card: Card, number: int, enabled: Sequence[str]) -> str:
    """A finished call in the dialect it came in, or else in the upstream's first one."""
    names = enabled or [mindroom.DIALECT.name]
    return DIALECTS[card.dialect if card.dialect in names else names[0]].write(card, number)
