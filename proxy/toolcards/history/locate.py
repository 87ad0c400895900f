"""Where a request stands: which turn it follows, and whether it answers that turn's question.

A client holds a turn that paused as several replies, with the user's answers between them. The
store knows each of those replies as a `Showing` of the one turn. Here they are folded into that
turn again, so that neither questions nor answers are left in a history.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from toolcards.history.matching import Matcher
from toolcards.history.memory import Showing, Turn
from toolcards.history.replies import Reply
from toolcards.model.answers import HEADING, Said, label_of, read_answer
from toolcards.model.cards import Decision
from toolcards.model.messages import Message


@dataclass
class Seen:
    """A turn as a request shows it. `turn` is None if the store has none that fits."""

    turn: Turn | None
    replies: list[Reply] = field(default_factory=list)
    # The last of the turn's showings that the user is sure to have.
    showing: Showing | None = None
    # The user's text for showings that they do not have as they were sent.
    edits: list[tuple[Showing, str]] = field(default_factory=list)

    @classmethod
    def whole(cls, turn: Turn) -> "Seen":
        return cls(turn, showing=turn.showings[-1] if turn.showings else None)

    @property
    def edited_text(self) -> str | None:
        if not (self.turn and self.edits):
            return None
        pieces, done = list[str](), 0
        for showing, text in self.edits:
            pieces += self.turn.text[done : showing.start], text
            done = showing.end
        return "".join([*pieces, self.turn.text[done:]])

    def add(self, reply: Reply) -> None:
        first, turn = not self.replies, self.turn
        self.replies.append(reply)
        if not turn or reply.lost:
            return
        if not turn.showings:
            if reply.shown != turn.shown:
                self.edits = [(Showing(turn.shown, 0, len(turn.text)), reply.answer.text)]
        elif showing := self.showing_of(reply):
            # What came in place of the same text before was a delivery that failed.
            self.edits = [edit for edit in self.edits if edit[0].start < showing.start]
            self.showing = showing
        else:
            unseen = self._after(self.edits[-1][0] if self.edits else self.showing)
            if meant := next((one for one in unseen if first or one.start < one.end), None):
                self.edits.append((meant, reply.answer.text.partition(HEADING)[0]))
                self.showing = self.showing or meant

    def showing_of(self, reply: Reply) -> Showing | None:
        showings = (*self._after(self.showing), *self._after(None))
        return next((one for one in showings if one.shown == reply.shown), None)

    def asked_card(self, said: Said) -> str:
        """The card that an answer is for. A typed one is only ever for the question on screen."""
        if not said.card_id:
            asked = self.showing.asked if self.showing else ""
            # A reply that is not as it was sent may have been cut before its question.
            on_screen = not self.edits or label_of(asked) in self.replies[-1].answer.text
            return asked if on_screen else ""
        cards = self.turn.cards if self.turn else ()
        return next((card.id for card in cards if card.id == said.card_id and card.ask), "")

    def _after(self, showing: Showing | None) -> Sequence[Showing]:
        showings = self.turn.showings if self.turn else ()
        return showings[showings.index(showing) + 1 :] if showing else showings


@dataclass
class Place:
    entries: list[Message | Seen]
    # The last turn that the request shows, and whether the user has written since.
    last: Seen | None = None
    has_prompt: bool = False
    # By card id, the answers that the request ends in.
    answers: dict[str, Decision] = field(default_factory=dict)
    # Whether it ends in an answer to a question that is not the caller's, or is no longer stored.
    stray_answer: bool = False

    @property
    def turn(self) -> Turn | None:
        return self.last.turn if self.last else None


def locate(found: Sequence[Message | Reply], matcher: Matcher, path: Sequence[Turn] = ()) -> Place:
    """`path` holds the turns that come before the request's messages, if it leaves them out."""
    place = _after(path)
    paused = {turn.id for turn in path}
    # The messages that gave `place.answers`.
    held: list[Message] = []
    for item in found:
        last = place.last if place.last and place.last.showing and not place.has_prompt else None
        if isinstance(item, Message):
            said = read_answer(item)
            if said and last and (card_id := last.asked_card(said)):
                place.answers[card_id] = said.decision
                held.append(item)
                continue
            place.entries.append(item)
            if item.is_prompt:
                place.stray_answer = bool(said and (said.card_id or _is_unknown_question(place)))
                place.has_prompt, place.answers, held = True, {}, []
            continue
        if item.lost and held:
            continue
        turn = matcher.match(item, paused)
        goes_on = last and last.showing and (held or last.showing.open)
        if last and goes_on and (last.showing_of(item) or turn in (None, last.turn)):
            last.add(item)
        elif item.lost and not (turn and turn.cards):
            continue
        else:
            place.last = Seen(turn)
            place.last.add(item)
            place.entries += *held, place.last
            if turn and turn.showings:
                paused.add(turn.id)
        place.has_prompt = place.stray_answer = False
        place.answers, held = {}, []
    return place


def _after(path: Sequence[Turn]) -> Place:
    place = Place([])
    for turn in path:
        # A turn that takes the results of the client's own calls has the prompt of the one before.
        before = place.turn
        called = before and any(card.runner == "client" for card in before.cards)
        if not (before and called and before.prompt == turn.prompt):
            place.entries.append(Message.from_user(turn.prompt))
        place.last = Seen.whole(turn)
        place.entries.append(place.last)
    return place


def _is_unknown_question(place: Place) -> bool:
    last = place.last
    if not last or last.showing or place.has_prompt or not last.replies:
        return False
    # A stored turn without showings never asked, whatever its text says.
    return HEADING in last.replies[-1].answer.text and not (last.turn and last.turn.state == "done")
