"""Requests for approval in a history.

A turn that asks shows as several replies: one that ends in the question, the user's answer, perhaps
more questions with their answers, and the reply that resumes the turn. To its backend that was one
reply, and the answers were no messages.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from toolcards.history.memory import Remembered
from toolcards.model.cards import Card, Decision
from toolcards.model.messages import Answer, AnyMessage, Call, Message, Part, Text

# A client's own way of answering adds the id of the card.
_ANSWER = re.compile(r"\s*(yes|always|no)(?:\.| (call_tc_\w+))?\s*", re.IGNORECASE | re.ASCII)


class Entry(NamedTuple):
    """A turn, and the stored reply that it was recognised as."""

    turn: AnyMessage
    stored: Remembered | None
    # Whether the user sees that reply, and those before it, as they are stored.
    unedited: bool = False


@dataclass
class Asked:
    """A reply that asked for approvals, and the answers that follow it."""

    reply: Remembered
    cards: list[Card]
    # By card id.
    decisions: dict[str, Decision] = field(default_factory=dict)
    # Whether the conversation has gone on with another message, so that no answer counts any more.
    passed: bool = False
    # The card that was answered last, until the user is shown the next question. Another typed
    # answer before that is a second try, and must not decide a call that they have not seen.
    just_answered: str = ""

    @classmethod
    def of(cls, reply: Remembered) -> "Asked | None":
        cards = [card for card in reply.cards if card.id in reply.asked]
        return cls(reply, cards) if cards else None

    def by_backend_id(self) -> dict[str, Decision]:
        """The answers, with those for calls that were allowed without asking."""
        return {
            card.tool_use_id or "": self.decisions.get(card.id, "yes")
            for card in self.reply.cards
            if card.state == "pending" and (card.id in self.decisions or card.approval == "allowed")
        }

    @property
    def undecided(self) -> list[Card]:
        return [card for card in self.cards if card.id not in self.decisions]


def question_label(card: Card) -> str:
    """Tells the question about this card from any other, even one that shows the same call."""
    return f"(request {card.id[-6:]})"


def is_answer(text: str) -> bool:
    return bool(_ANSWER.fullmatch(text))


def fold(entries: list[Entry]) -> tuple[list[Entry], Asked | None]:
    """The entries without questions and answers, and what the last reply asked, if it did."""
    folded: list[Entry] = []
    asked: Asked | None = None
    for entry in entries:
        turn, stored = entry.turn, entry.stored
        if asked and not asked.passed and _belongs_to_question(entry, asked):
            continue
        if isinstance(turn, Message):
            if asked:
                asked.passed = True
            folded.append(entry)
            continue
        earlier = folded[-1].turn if folded else None
        if asked and asked.decisions and not asked.passed and isinstance(earlier, Answer):
            folded[-1] = entry._replace(turn=joined(earlier, turn))
        else:
            folded.append(entry)
        asked = Asked.of(stored) if stored else None
    return folded, asked


def _belongs_to_question(entry: Entry, asked: Asked) -> bool:
    """Whether this is an answer, which is then noted, or the next question. That is not stored."""
    turn, undecided = entry.turn, asked.undecided
    if isinstance(turn, Answer):
        if entry.stored or not (undecided and asked.decisions):
            return False
        if question_label(undecided[0]) in turn.text:
            asked.just_answered = ""
        return True
    typed = turn.role == "user" and not turn.synthetic
    only_text = all(isinstance(part, Text) for part in turn.parts)
    answer = _ANSWER.fullmatch(turn.text) if typed and only_text else None
    if not answer or (answer[2] and answer[2] not in (card.id for card in undecided)):
        return False
    asked.just_answered = answer[2] or asked.just_answered or undecided[0].id
    asked.decisions[asked.just_answered] = cast(Decision, answer[1].lower())
    return True


def with_outcomes(turn: AnyMessage, outcomes: Mapping[str, Card]) -> AnyMessage:
    """A call that was left at its question, but has ended in a reply that this history lacks."""
    if not (outcomes and isinstance(turn, Answer)):
        return turn
    parts = [
        replace(part, card=outcomes[part.card.id])
        if isinstance(part, Call) and part.card and part.card.id in outcomes
        else part
        for part in turn.parts
    ]
    return replace(turn, parts=parts)


def joined(asking: Answer, resuming: Answer) -> Answer:
    """Both halves of a turn. A call that was open at the question has its outcome in its place."""
    later = {
        (call.card.dialect, call.card.tool_use_id): call
        for call in resuming.calls
        if call.card and call.card.continues
    }
    parts: list[Part] = []
    moved: set[str] = set()
    for part in asking.parts:
        card = part.card if isinstance(part, Call) else None
        if (
            card
            and card.state == "pending"
            and (call := later.get((card.dialect, card.tool_use_id)))
        ):
            moved.add(call.id)
            part = call
        parts.append(part)
    parts += (p for p in resuming.parts if not (isinstance(p, Call) and p.id in moved))
    return replace(resuming, parts=parts, handle=resuming.handle or asking.handle)
