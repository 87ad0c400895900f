"""The card, and the ledger that keeps a reply's cards.

A backend mentions a call several times: when it starts, when it ends, sometimes in between. Each
mention is a `CallUpdate`. The ledger folds the updates that share a backend id into one `Card`,
which stays where the first of them stood. A card is an immutable snapshot, and every change makes
a new one, so views and the store can hold on to it.

States only move forward: pending, running, then success, error or interrupted.
"""

import re
from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from toolcards.display import Display, ToolStyle, describe, reports_failure
from toolcards.jsontext import Json, as_text

State = Literal["pending", "running", "success", "error", "interrupted"]
FINAL: frozenset[State] = frozenset({"success", "error", "interrupted"})

ID_PREFIX = "call_tc_"
_CARD_ID = re.compile(rf"{ID_PREFIX}[A-Za-z0-9]{{24}}")

# The dialect of a call that the client runs. Toolcards only watches those.
CLIENT = "client"

INTERRUPTED = "The call was interrupted before it gave a result."
NOT_RUN = "The call was not run."


def is_card_id(text: str) -> bool:
    return _CARD_ID.fullmatch(text) is not None


def call_text(name: str, arguments: Json) -> str:
    """A call on one line, as `name(key=value, ...)`."""
    values = ", ".join(f"{key}={as_text(value)}" for key, value in arguments.items())
    return f"{name}({values})".replace("\r", " ").replace("\n", " ")


class CallUpdate(Struct, frozen=True, kw_only=True):
    """One mention of a call. An empty name or a null input keeps what is already known."""

    dialect: str
    # "done" is an end without a status: the result decides between success and error.
    state: State | Literal["done"]
    tool_use_id: str | None = None
    name: str = ""
    call: str | None = None
    input: Json | None = None
    result: str | None = None
    extra: Json = field(default_factory=dict)
    # The markup itself, which goes out as text if no card is made of it.
    raw: str = ""


class Card(Struct, frozen=True, kw_only=True):
    id: str
    tool_use_id: str | None
    index: int
    anchor: int
    state: State
    name: str
    call: str
    input: Json
    result: str | None
    dialect: str
    # Fields that the backend needs back with the call, such as a thought signature.
    extra: Json = field(default_factory=dict)

    @property
    def outcome(self) -> str:
        """The result, or words that stand in for one where a result is required."""
        if self.result is not None:
            return self.result
        return {"success": "", "error": "The call failed.", "pending": NOT_RUN}.get(
            self.state, INTERRUPTED
        )

    def display(self, styles: Mapping[str, ToolStyle]) -> Display:
        failed = self.state == "error"
        return describe(self.name, self.input, self.result, failed=failed, styles=styles)

    def public(self, styles: Mapping[str, ToolStyle]) -> Json:
        """The card as clients see it."""
        return {
            "id": self.id,
            "tool_use_id": self.tool_use_id,
            "index": self.index,
            "anchor": self.anchor,
            "state": self.state,
            "name": self.name,
            "call": self.call,
            "input": self.input,
            "result": self.result,
            "display": self.display(styles),
        }


class Ledger:
    """The text and cards of one reply."""

    __slots__ = ("_by_backend_id", "_counted", "_length", "_limit", "_mint", "cards", "pieces")

    def __init__(self, mint: Callable[[], str], limit: int) -> None:
        self.cards: list[Card] = []
        self.pieces: list[str] = []
        self._mint = mint
        self._limit = limit
        self._by_backend_id: dict[tuple[str, str], int] = {}
        self._counted = 0
        self._length = 0

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def anchor(self) -> int:
        """The code points of text so far. Counting here keeps the cost off the text path."""
        self._length += sum(map(len, self.pieces[self._counted :]))
        self._counted = len(self.pieces)
        return self._length

    def accepts(self, update: CallUpdate) -> bool:
        """False if the update would need a card beyond the limit."""
        if len(self.cards) < self._limit:
            return True
        old = self._known(update)
        return old is not None and not _is_another_result(old, update)

    def note(self, update: CallUpdate) -> tuple[Card, bool] | None:
        """The card after this update and whether it is new, or None if nothing changed."""
        old = self._known(update)
        if old is None or _is_another_result(old, update):
            return self._open(update, like=old), True
        if old.state in FINAL or (card := _apply(old, update)) == old:
            return None
        self.cards[card.index] = card
        return card, False

    def close(self) -> list[Card]:
        """Interrupt the cards that are still running, and return them."""
        cut = [replace(card, state="interrupted") for card in self.cards if card.state == "running"]
        for card in cut:
            self.cards[card.index] = card
        return cut

    def _known(self, update: CallUpdate) -> Card | None:
        if update.tool_use_id is None or update.dialect == CLIENT:
            return None
        index = self._by_backend_id.get((update.dialect, update.tool_use_id))
        return None if index is None else self.cards[index]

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
        )
        card = _apply(blank, update)
        self.cards.append(card)
        if update.tool_use_id is not None:
            self._by_backend_id[update.dialect, update.tool_use_id] = card.index
        return card


def _is_another_result(card: Card, update: CallUpdate) -> bool:
    """Clients cannot reopen a finished card, so a different result gets a card of its own."""
    return (
        card.state in FINAL
        and update.result is not None
        and (update.result != card.result or update.call not in (None, card.call))
    )


def _apply(card: Card, update: CallUpdate) -> Card:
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
    elif state == "pending":
        state = card.state
    extra = update.extra or card.extra
    return replace(
        card, state=state, name=name, call=call, input=arguments, result=result, extra=extra
    )
