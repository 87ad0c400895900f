"""Writing down a turn as it passes: its cards as they change, and all of it at the end."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from toolcards.history import memory
from toolcards.history.memory import Showing, Turn
from toolcards.jsontext import Json
from toolcards.model.cards import FINAL, ID_PREFIX, Card
from toolcards.model.events import (
    CardUpdate,
    Citation,
    End,
    Event,
    NeverRan,
    Original,
    Question,
    ReasoningDelta,
    RefusalDelta,
    SessionUpdate,
    StreamOpened,
    Suspended,
    TextDelta,
    Usage,
)
from toolcards.model.ledger import Ledger
from toolcards.model.session import Session
from toolcards.protocols.causes import shortened
from toolcards.runs import catch_up
from toolcards.runs.notes import Notes
from toolcards.runs.pipeline import Pipeline
from toolcards.store import approvals, writes
from toolcards.store.database import StoreError
from toolcards.store.rows import CardRow, ReplyRow, ReplyState
from toolcards.store.store import Store
from toolcards.telemetry.metrics import Metrics

Shown = Callable[[int, str], str | None]

_PROGRESS_STORED_SECONDS = 2.0
_LARGE_CHARS = 1024 * 1024
_CHARS_PER_CARD = 1000


def mint_card_id() -> str:
    return ID_PREFIX + secrets.token_hex(12)


class Paused(NamedTuple):
    """The cards of a turn that is resumed, and the last that its user has seen of it."""

    cards: Sequence[CardRow]
    since: Showing


class Recording:
    """A run's replies: one for each choice, of which the first is `reply`."""

    def __init__(
        self,
        store: Store,
        metrics: Metrics,
        reply: ReplyRow,
        pipeline: Pipeline,
        *,
        approval_seconds: float,
        task: bool = False,
        setup: Json | None = None,
        paused: Paused | None = None,
    ) -> None:
        """A `task` is stored only if it makes calls, and `setup` only while the turn waits."""
        self.reply = reply
        self.pipeline = pipeline
        self.is_task = task
        self.cards: dict[str, CardRow] = (
            {row.card.id: row for row in paused.cards} if paused else {}
        )
        self.last_byte_at: float | None = None
        self.only_keeps_alive = False
        self._batches, self._progress = 0, (0, 0)
        self._is_stored = bool(paused)
        self._store = store
        self._metrics = metrics
        self._approval_seconds = approval_seconds
        self._setup = setup
        self._paused = paused
        # Until the backend has the answers, the stored turn must stay as it waited.
        self._may_give_back = bool(paused)
        self._notes: defaultdict[int, Notes] = defaultdict(Notes)
        self._progress_stored_at = 0.0
        self._earlier_usage = Usage.of(reply.usage) if reply.usage else None
        # The text that the reply opened with, and the card that it ends by asking about.
        self._lead = self._question = ""
        # The backend's ids of the calls that were decided without asking, since its last request.
        self._decided: Collection[str] = ()
        if paused:
            self._notes[0] = Notes.of(reply)
            reply.ended_at = None

    def so_far(self, choice: int = 0) -> ReplyRow:
        row = replace(self.reply, text=self.pipeline.choices[choice].ledger.text or self.reply.text)
        if choice:  # the backend's session goes on from the first
            row.id = self._reply_id(choice)
            row.leave_session()
        if notes := self._notes.get(choice):
            notes.write(row)
        return row

    def move_to(self, session: Session, context: str) -> None:
        self.reply = replace(self.reply.in_session(session), context=context)

    def take_up(self, *, calls_lost: bool) -> list[Event]:
        """The backend has the answers. Returns what the user has yet to see of the turn."""
        if not self._paused:
            return []
        self._may_give_back = False
        cards, reply = [row.card for row in self._paused.cards], self.reply
        self.add(self.pipeline.resume(reply.text, cards, reply.blocks or (), lost=calls_lost))
        return catch_up.missed(reply.text, self.pipeline.ledger.cards, self._paused.since)

    def next_request(self) -> Turn:
        """The turn so far, for a further request of the same reply."""
        self._decided = ()
        self.pipeline.count_anew()
        choice = self.pipeline.choices[0]
        return replace(self.so_far(), blocks=choice.blocks).turn(choice.ledger.cards)

    def note_lead(self, events: Sequence[Event]) -> None:
        self._lead = catch_up.text_of(events)

    def note_decided(self, call_ids: Collection[str]) -> None:
        self._decided = call_ids

    def heard(self) -> None:
        """The upstream has sent bytes, which may only be keeping its connection open."""
        progress = self._batches, self.pipeline.ledger.anchor
        self.only_keeps_alive = progress == self._progress
        if not self.only_keeps_alive:
            self._progress, self.last_byte_at = progress, time.time()

    def keep(self) -> None:
        """Store it although it has no card yet, so that other replicas can show and stop it."""
        if not (self._is_stored or self.is_task):
            self._is_stored = True
            self._store.queue.save(self.reply.id, self.so_far, (), ended=False)

    async def grants(self) -> list[Card]:
        """None count while the store cannot say that they still hold."""
        if not self._store.problem:
            with suppress(StoreError):
                return await self._store.run(partial(approvals.grants, reply=self.reply))
        return []

    def add(self, events: Sequence[Event]) -> None:
        """Note the events that the pipeline does not keep, and queue the cards for the store."""
        changed: defaultdict[int, list[CardRow]] = defaultdict(list)
        self._batches += any(type(event) is not StreamOpened for event in events)
        for event in events:
            match event:
                case Original() | TextDelta() | NeverRan() | Suspended():
                    pass
                case ReasoningDelta() | RefusalDelta() | Citation():
                    self._notes[event.choice].add(event)
                case CardUpdate():
                    row = self._card_row(event)
                    if type(event) is CardUpdate or self._progress_is_due():
                        changed[event.choice].append(row)
                case Usage():
                    self.reply.usage = event.plus(self._earlier_usage).stored()
                case SessionUpdate() if not self._may_give_back:
                    self.reply.handle = event.handle
                    if not self.is_task:  # a turn that is killed is to keep its workspace
                        changed.setdefault(0, [])
                case Question():
                    self._question = event.card.id
            if not (self.reply.first_byte_at or type(event) is StreamOpened):
                self.reply.first_byte_at = time.time()
        for choice, rows in changed.items():
            self._is_stored, so_far = True, partial(self.so_far, choice)
            self._store.queue.save(self._reply_id(choice), so_far, rows, ended=False)

    async def finish(self, end: End, shown: Shown, taken: bool) -> None:
        """Store the whole turn and wait for its commit. `taken` says that the backend had it."""
        self._is_stored = True
        if self._paused and not taken:
            self._store.give_back(self.reply.id)
        else:
            if not taken:
                self.reply.leave_session()
            elif end.failure and self.reply.usage:
                self.reply.usage = {**self.reply.usage, "complete": False}
            await self._save_all(end, shown)
        await self._store.queue.flush()
        outcome = end.failure.code if end.failure else "done"
        self._metrics.streams.labels(self.reply.view, outcome).inc()
        if outcome.startswith(("upstream_", "frame_")):
            self._metrics.upstream_errors.labels(self.reply.upstream, outcome).inc()

    async def _save_all(self, end: End, shown: Shown) -> None:
        reply, ledger = self.reply, self.pipeline.ledger
        reply.ended_at = now = time.time()
        reply.last_byte_at = (self.last_byte_at or reply.started_at) if end.failure else now
        reply.finish_reason, reply.owner = end.reason, None
        reply.error = shortened(end.failure.message) if end.failure else None
        if reply.error and self.only_keeps_alive:
            reply.error += " By then the upstream was sending only keep-alive messages."
        reply.state, reply.asked, reply.setup, reply.deadline = _state(end), None, None, None
        if ledger.asked():
            decided = {c.tool_use_id: c.id for c in ledger.cards if c.tool_use_id in self._decided}
            reply.asked = [*(card.id for card in ledger.asked()), *decided.values()]
            reply.state, reply.setup = "waiting", self._setup
            reply.deadline = now + self._approval_seconds
        for index, choice in self.pipeline.choices.items():
            for dialect in choice.scanner.malformed:
                self._metrics.malformed.labels(dialect).inc()
            cards = choice.ledger.cards
            self._count(cards)
            # After a Stop the next turn can come at once, and must find this reply in the queue.
            if not end.failure and _is_large(choice.ledger):
                self._save(await asyncio.to_thread(self._finished, index, end, shown), index)
            elif cards or not self.is_task:
                self._save(self._finished(index, end, shown), index)
            elif not index:
                self._store.queue.submit(partial(writes.count, rows=[reply], turns=0))

    def _count(self, cards: Sequence[Card]) -> None:
        """A call that is open at a pause is counted by the run that ends it."""
        before = self._paused.cards if self._paused else ()
        counted = {row.card.id for row in before if not row.card.is_open}
        for card in cards:
            if not (card.id in counted or (card.is_open and self.reply.asked)):
                self._metrics.cards.labels(card.state).inc()

    def _progress_is_due(self) -> bool:
        """The store has live output only for the viewers of other replicas."""
        if due := time.monotonic() - self._progress_stored_at >= _PROGRESS_STORED_SECONDS:
            self._progress_stored_at = time.monotonic()
        return due

    def _card_row(self, update: CardUpdate) -> CardRow:
        card, old, now = update.card, self.cards.get(update.card.id), time.time()
        decided_at = (old and old.decided_at) or (now if card.decided_by else None)
        # A call that is first seen at its end has no known duration.
        duration = None
        if old and card.state in FINAL and card.approval != "denied":
            duration = max(0, now - (decided_at or old.started_at))
            self._metrics.tool_duration.labels(card.state).observe(duration)
        row = self.cards[card.id] = CardRow(
            card,
            self._reply_id(update.choice),
            self.reply.conversation,
            self.reply.model,
            old.started_at if old else now,
            duration,
            decided_at,
            self.reply.user,
            self.reply.user_name,
        )
        return row

    def _save(self, row: ReplyRow, choice: int) -> None:
        # All its cards go again, so that the queue holds the reply whole while the store is down.
        rows = [self.cards[card.id] for card in self.pipeline.choices[choice].ledger.cards]
        self._store.queue.save(row.id, lambda: row, rows, ended=True)

    def _reply_id(self, choice: int) -> str:
        return f"{self.reply.id}_{choice}" if choice else self.reply.id

    def _finished(self, index: int, end: End, shown: Shown) -> ReplyRow:
        choice, row = self.pipeline.choices[index], self.so_far(index)
        cards = choice.ledger.cards
        row.digest, row.blocks = memory.digest(cards, choice.blocks), choice.blocks or None
        said = row.text if index else self._lead + row.text[len(self.reply.text) :]
        if (text := shown(index, said)) is None:
            return row
        hashed = memory.text_hash(text)
        if self._paused or row.asked:
            start = self._paused.since.end if self._paused else 0
            left = tuple(card.id for card in cards if card.is_open and row.asked)
            showing = Showing(hashed, start, len(row.text), len(cards), left, self._question)
            row.showings = [*(row.showings or ()), showing]
        if not self._paused:
            row.shown = hashed
            calls = ((c.tool_use_id or "", c.name, c.input) for c in cards if c.runner == "client")
            if said or cards or not end.failure:  # no client sends back what it never got
                prompt = memory.text_hash(row.prompt)
                row.fingerprint = memory.fingerprint(row.tenant, prompt, hashed, calls)
        return row


def _is_large(ledger: Ledger) -> bool:
    """Whether hashing it would hold up other streams."""
    in_cards = sum(_CHARS_PER_CARD + len(card.result or "") for card in ledger.cards)
    return ledger.anchor + in_cards > _LARGE_CHARS


def may_have_run(end: End) -> bool:
    """False if the backend answered with a status that says that it turned the request away."""
    response = end.failure and end.failure.response
    return not response or response.status >= 500 or response.status == 408


def _state(end: End) -> ReplyState:
    if not end.failure:
        return "done"
    stopped = end.failure.code in ("client_left", "stopped", "shutting_down")
    return "interrupted" if stopped else "error"
