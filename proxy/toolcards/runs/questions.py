"""How a call that waits for approval is put to the user, and how its turn is taken up again."""

import json
from collections.abc import Mapping, Sequence

from toolcards.history.approvals import question_label
from toolcards.markup.code import CodeTracker
from toolcards.markup.markdown import fenced_block
from toolcards.model.cards import REFUSED, Card, Decision
from toolcards.model.events import CallUpdate, Event, Question

_PROMPT = "Reply **yes**, **always** or **no**."


def question(card: Card, said: str = "") -> Question:
    """`said` is the reply's text so far, which may have left a code fence open."""
    code = CodeTracker()
    code.feed(said)
    lead = f"{code.closer()}\n\n" if said else ""
    heading = f"**Allow this call?** {question_label(card)}"
    return Question(card, f"{lead}{heading}\n\n{fenced_block(whole_call(card))}", _PROMPT)


def whole_call(card: Card) -> str:
    lines = json.dumps(card.input, indent=2, ensure_ascii=False).split("\n")
    return "\n".join(map(_visible, [card.name, *lines]))


def _visible(line: str) -> str:
    """Characters that do not print could hide or reorder a part of the call."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)


def reopened(cards: Sequence[Card], decisions: Mapping[str, Decision]) -> list[Event]:
    """The calls that were open when a reply asked, for the reply that resumes it.

    `decisions` are the user's, by card id.
    """
    backend_ids = {card.id: card.tool_use_id for card in cards}
    updates: list[Event] = []
    for card in open_cards(cards):
        decision = decisions.get(card.id)
        denied = decision == "no"
        updates.append(
            CallUpdate(
                dialect=card.dialect,
                state="error" if denied else "running",
                tool_use_id=card.tool_use_id,
                name=card.name,
                call=card.call,
                input=card.input,
                result=REFUSED if denied else None,
                extra=card.extra,
                approval="denied" if denied else "allowed" if decision else None,
                parent_id=backend_ids.get(card.parent or ""),
                continues=card.id,
            )
        )
    return updates


def open_cards(cards: Sequence[Card]) -> list[Card]:
    return [card for card in cards if card.state == "pending" and card.runner == "backend"]
