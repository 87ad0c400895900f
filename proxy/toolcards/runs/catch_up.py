"""Telling the user what became of a turn since they last saw it. Pure."""

from collections.abc import Sequence

from toolcards.history.memory import Showing, Turn
from toolcards.model.cards import Card
from toolcards.model.events import CardUpdate, Event, NeverRan, Question, Suspended, TextDelta
from toolcards.protocols.questions import gap_after, tool_name

_CAUSES = {
    "time-out": "no answer came in time",
    "next message": "another message came in place of an answer",
    "edit": "the conversation was edited",
}
_OUTCOMES = {
    "success": "and it ran",
    "error": "and it ran and failed",
    "interrupted": "and it was interrupted",
    "running": "and it is running",
}


def missed(text: str, cards: Sequence[Card], since: Showing) -> list[Event]:
    """The text and cards that came after a showing, and the cards that it left open."""
    events: list[Event] = []
    done = since.end
    for card in cards:
        if card.runner == "backend" and (card.index >= since.cards or card.id in since.open):
            if card.anchor > done:
                events.append(TextDelta(text[done : card.anchor]))
                done = card.anchor
            events.append(CardUpdate(card, True))
    return [*events, TextDelta(text[done:])] if text[done:] else events


def up_to_date(turn: Turn, since: Showing) -> list[Event]:
    """The rest of a turn that has ended, or that waits. It then ends in the next question."""
    waits = turn.state == "waiting"
    cards = [card for card in turn.cards if not (waits and card.is_open and card.id in since.open)]
    events = missed(turn.text, cards, since)
    left = (e.card for e in events if isinstance(e, CardUpdate) and e.card.is_open)
    events += [(Suspended if waits else NeverRan)(card, False) for card in left]
    unanswered = [card for card in turn.cards if waits and card.is_asked and not card.answer]
    return [*events, *(Question(card, gap_after(text_of(events))) for card in unanswered[:1])]


def before_next_turn(turn: Turn, since: Showing) -> list[Event]:
    """How a reply opens if the user last saw the turn before it waiting."""
    asked = [card for card in turn.cards if card.id in since.open and card.ask]
    if not asked:
        return []
    events = [_notice(fate(asked[0], turn)), *up_to_date(turn, since)]
    gap = gap_after(turn.text[since.end :])
    return [*events, TextDelta(gap)] if gap else events


def too_late(card: Card, turn: Turn) -> TextDelta:
    return _notice(f"This answer changed nothing. {fate(card, turn)}")


def text_of(events: Sequence[Event]) -> str:
    return "".join(event.text for event in events if type(event) is TextDelta)


def _notice(words: str) -> TextDelta:
    return TextDelta(f"*{words}*\n\n")


def fate(card: Card, turn: Turn, user: str = "you") -> str:
    call, by = f"call of `{tool_name(card)}`", card.decided_by or ""
    who = user if by.startswith("user") else "the admin" if by == "admin" else "the proxy"
    if card.approval != "allowed":
        return f"The {call} was not run, because {_CAUSES.get(by) or f'{who} refused it'}."
    state = "running" if turn.state == "open" and card.is_open else card.state
    outcome = "and its outcome is unknown" if card.may_have_failed else _OUTCOMES.get(state)
    return f"{who.capitalize()} allowed the {call}, {outcome or 'and it has not finished'}."
