"""Which stored turn a reply is: by the client's message id, then by card ids, and then by text."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence

from toolcards.history.memory import Turn
from toolcards.history.replies import Reply, card_id_of
from toolcards.model.cards import Card
from toolcards.model.request import Request


class Matcher:
    def __init__(self, stored: Iterable[Turn], request: Request, replies: Sequence[Reply]) -> None:
        """`stored` holds the caller's own turns, oldest first."""
        self.by_card: dict[str, tuple[Turn, Card]] = {}
        self._times = Counter(reply.fingerprint for reply in replies)
        self._by_fingerprint: defaultdict[str, list[Turn]] = defaultdict(list)
        # Those of the request's own conversation that said something and made no call for it.
        self._by_text: defaultdict[str, list[Turn]] = defaultdict(list)
        self._cut_short: dict[str, Turn] = {}
        named: list[Turn] = []
        for turn in stored:
            is_here = turn.conversation == request.conversation
            by_backend = all(card.runner == "backend" for card in turn.cards)
            if is_here and turn.text.strip() and by_backend:
                self._by_text[turn.shown].append(turn)
            if is_here and request.follows and turn.message_id == request.follows:
                named.append(turn)
            if turn.state != "done" and turn.cards and (is_here or not request.conversation):
                self._cut_short[turn.place] = turn
            self._by_fingerprint[turn.fingerprint].append(turn)
            self.by_card.update((card.id, (turn, card)) for card in turn.cards)
        # Turns of other conversations count only for want of its own, as in a forked chat.
        for alike in self._by_fingerprint.values():
            alike[:] = [one for one in alike if one.conversation == request.conversation] or alike
        self._named = _named_reply(named, replies)

    def match(self, reply: Reply, paused: Container[str]) -> Turn | None:
        """`paused` are the ids of earlier turns whose cards a later reply may show again."""
        ids = [one for call in reply.answer.calls if (one := card_id_of(call)) in self.by_card]
        turns = (self.by_card[card_id][0] for card_id in ids)
        owners = {turn.id: turn for turn in turns if turn.id not in paused}
        if self._named and self._named[0] is reply and owners.keys() <= {self._named[1].id}:
            return self._named[1]
        if owners:
            return next(iter(owners.values())) if len(owners) == 1 else None
        if not ids and any(call.runner == "backend" for call in reply.answer.calls):
            return None  # its cards are somebody else's, or were pruned
        if reply.lost:
            return self._cut_short.get(reply.place)
        # A client may have put something before the prompt for that turn alone.
        alike = self._by_fingerprint.get(reply.fingerprint) or self._by_text.get(reply.shown)
        if not alike:
            cut = self._cut_short.get(reply.place)
            return cut if cut and _begin_alike(cut.text, reply.answer.text) else None
        times = self._times[reply.fingerprint]
        if len(alike) == times > 1 and all(one.alike in (1, times) for one in alike):
            return alike[reply.repeat]  # each time that it was said is there, so the order tells
        ambiguous = len({one.digest for one in alike}) != 1 or any(one.varied for one in alike)
        return None if ambiguous else alike[-1]


def _named_reply(named: list[Turn], replies: Sequence[Reply]) -> tuple[Reply, Turn] | None:
    """The id names the last reply. A turn that paused has begun some replies before that.

    Several turns share an id if the client runs tools between them, or shows them side by side.
    """
    if not (named and replies):
        return None
    for turn in reversed(named):
        for reply in reversed(replies if turn.showings else replies[-1:]):
            if reply.place == turn.place if turn.showings else reply.shown == turn.shown:
                return reply, turn
    return None if named[-1].showings else (replies[-1], named[-1])


def _begin_alike(one: str, other: str) -> bool:
    """The client and the store may each have more of a reply that was cut."""
    one, other = "".join(one.split()), "".join(other.split())
    return one.startswith(other) or other.startswith(one)
