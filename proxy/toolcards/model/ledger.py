"""The ledger, which keeps a reply's text and cards.

A backend mentions a call several times: when it starts, when it ends, sometimes in between. Each
mention is a `CallUpdate`. The ledger folds the updates that share a backend id into one `Card`,
which stays where the first of them stood.

States only move forward: pending, running, then success, error or interrupted. The exception is a
request for approval, which shows that a call announced as running has not run yet. A turn that
pauses for an answer keeps its cards, and its ledger is taken up again from the store.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from toolcards.display import reports_failure
from toolcards.model.cards import FINAL, Approval, Ask, Card, ResultFile, State, call_text
from toolcards.model.events import CallUpdate, CardProgress, CardUpdate
from toolcards.model.limits import Limits

PROGRESS_CHARS = 4000
_MOST_FILES = 100
_URL_SCHEMES = ("data:", "http://", "https://")


class Ledger:
    """The text and cards of one reply."""

    __slots__ = ("_by_backend_id", "_counted", "_length", "_limits", "_mint", "cards", "pieces")

    def __init__(self, mint: Callable[[], str], limits: Limits) -> None:
        self.cards: list[Card] = []
        self.pieces: list[str] = []
        self._mint = mint
        self._limits = limits
        self._by_backend_id: dict[tuple[str, str], int] = {}
        self._counted = 0
        self._length = 0

    @property
    def text(self) -> str:
        """It takes the place of the pieces, so that a long text is in memory once."""
        if len(self.pieces) > 1:
            self.pieces[:] = ["".join(self.pieces)]
            self._counted, self._length = 1, len(self.pieces[0])
        return self.pieces[0] if self.pieces else ""

    @property
    def anchor(self) -> int:
        """The code points of text so far. Counting here keeps the cost off the text path."""
        self._length += sum(map(len, self.pieces[self._counted :]))
        self._counted = len(self.pieces)
        return self._length

    def restore(self, text: str, cards: Sequence[Card]) -> None:
        self.pieces, self.cards = [text], list(cards)
        self._by_backend_id = {
            (card.dialect, card.tool_use_id): card.index
            for card in cards
            if card.tool_use_id is not None and card.runner == "backend"
        }

    def accepts(self, update: CallUpdate) -> bool:
        """False if the update would need a card beyond the limit."""
        if len(self.cards) < self._limits.cards_per_reply:
            return True
        old = self.find(update)
        return old is not None and not _needs_another_card(old, update)

    def note(self, update: CallUpdate, choice: int = 0) -> list[CardUpdate]:
        """The cards that this update changes."""
        old = self.find(update)
        if old is None or _needs_another_card(old, update):
            ended = [] if not old or old.state in FINAL else self.put([_overtaken(old)])
            opened = CardUpdate(self._open(update, like=old), True, choice)
            return [*(CardUpdate(card, False, choice) for card in ended), opened]
        if old.state in FINAL or (card := self._apply(old, update)) == old:
            return []
        self.cards[card.index] = card
        only_output = replace(card, progress=old.progress) == old
        return [(CardProgress if only_output else CardUpdate)(card, False, choice)]

    def close(self, state: State = "interrupted") -> list[Card]:
        """Give this state to the cards that are still running, and return them."""
        running = [card for card in self.cards if card.state == "running"]
        return self.put([_settled(replace(card, state=state)) for card in running])

    def asked(self) -> list[Card]:
        return [card for card in self.cards if card.is_asked]

    def deny_asked(self) -> list[Card]:
        return self.put([replace(card, approval="denied") for card in self.asked()])

    def forget_ids(self) -> None:
        """The backend no longer means any card by its id."""
        self._by_backend_id.clear()

    def rename(self, card: Card, tool_use_id: str) -> None:
        """The backend makes this card's call again, under another id."""
        self.cards[card.index] = replace(self.cards[card.index], tool_use_id=tool_use_id)
        self._by_backend_id[card.dialect, tool_use_id] = card.index

    def find(self, update: CallUpdate) -> Card | None:
        if update.tool_use_id is None or update.runner == "client":
            return None
        index = self._by_backend_id.get((update.dialect, update.tool_use_id))
        return None if index is None else self.cards[index]

    def put(self, cards: list[Card]) -> list[Card]:
        for card in cards:
            self.cards[card.index] = card
        return cards

    def _open(self, update: CallUpdate, like: Card | None) -> Card:
        blank = Card(
            id=self._mint(),
            tool_use_id=update.tool_use_id,
            index=len(self.cards),
            anchor=self.anchor,
            state="pending",
            name=like.name if like else "tool",
            call=like.call if like else "tool()",
            input=like.input if like else {},
            result=None,
            dialect=update.dialect,
            runner=update.runner,
        )
        card = self._apply(blank, update)
        self.cards.append(card)
        if update.tool_use_id is not None and update.runner == "backend":
            self._by_backend_id[update.dialect, update.tool_use_id] = card.index
        return card

    def _apply(self, card: Card, update: CallUpdate) -> Card:
        card = _with_call(card, update)
        parent = self._by_backend_id.get((update.dialect, update.parent_id or ""), card.index)
        progress = card.progress if update.progress is None else update.progress[-PROGRESS_CHARS:]
        card = replace(
            card,
            approval=update.approval or _still(card),
            ask=_shown(card, update) if update.approval else card.ask,
            decided_by=update.decided_by or card.decided_by,
            grant=update.grant or card.grant,
            progress=progress or None,
            parent=self.cards[parent].id if parent < card.index else card.parent,
            attachments=self._bounded(update.attachments) or card.attachments,
            outcome_known=update.outcome_known,
        )
        return _settled(card) if card.state in FINAL else card

    def _bounded(self, files: tuple[ResultFile, ...]) -> tuple[ResultFile, ...]:
        """A file keeps its name alone if it is over the limit, or is a path on the backend."""
        room, kept = self._limits.attachment_bytes, []
        for file in files[:_MOST_FILES]:
            fits = len(file.url) <= room and file.url.startswith(_URL_SCHEMES)
            room -= len(file.url) if fits else 0
            kept.append(file if fits else replace(file, url=""))
        return tuple(kept)


def _settled(card: Card) -> Card:
    """A call that has stopped running keeps its live output only if no result stands for it."""
    cut = card.state == "interrupted" or (card.state == "error" and not card.result)
    kept = cut and (card.progress or "").strip() not in (card.result or "")
    return card if kept else replace(card, progress=None)


def _still(card: Card) -> Approval | None:
    """A backend that goes on with a call has withdrawn its question."""
    return None if card.approval == "asked" and card.state != "pending" else card.approval


def _shown(card: Card, update: CallUpdate) -> Ask:
    return replace(update.ask or Ask(), name=card.name, input=card.input)


def _overtaken(card: Card) -> Card:
    """Its call goes on in another card, which now has the backend's id."""
    return replace(card, state="success", outcome_known=False, progress=None, tool_use_id=None)


def _needs_another_card(card: Card, update: CallUpdate) -> bool:
    """A card holds one approval, and clients cannot reopen a finished one for another result."""
    if update.approval and (card.state in FINAL or card.approval in ("allowed", "denied")):
        return True
    return (
        card.state in FINAL
        and card.approval != "denied"
        and update.result is not None
        and (update.result != card.result or update.call not in (None, card.call))
    )


def _with_call(card: Card, update: CallUpdate) -> Card:
    name = update.name or card.name
    arguments = card.input if update.input is None else update.input
    result = card.result if update.result is None else update.result
    call = update.call
    if call is None:
        same = name == card.name and arguments == card.input
        call = card.call if same else call_text(name, arguments)
    state = update.state
    if state == "done":
        state = "error" if result and reports_failure(name, arguments, result) else "success"
    elif state == "pending" and update.approval != "asked":
        state = card.state
    extra = update.extra or card.extra
    return replace(
        card, state=state, name=name, call=call, input=arguments, result=result, extra=extra
    )
