"""Writing down a reply as it passes: its cards as they change, and all of it at the end."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from toolcards.history import memory
from toolcards.history.memory import Remembered
from toolcards.model.cards import FINAL, ID_PREFIX, Card
from toolcards.model.events import (
    CardUpdate,
    Citation,
    End,
    Event,
    NeverRan,
    Original,
    ReasoningDelta,
    RefusalDelta,
    SessionUpdate,
    StreamOpened,
    Suspended,
    TextDelta,
    Usage,
)
from toolcards.runs.pipeline import Pipeline
from toolcards.store import sessions
from toolcards.store.rows import CardRow, ReplyRow, ReplyState
from toolcards.store.store import Store
from toolcards.telemetry.metrics import Metrics

Shown = Callable[[int, str], str]

PROMPT_KEPT = 2000
_ERROR_KEPT = 2000
_NOTES_KEPT = 100_000
_SOURCES_KEPT = 200
_PROGRESS_STORED_SECONDS = 2.0
_LARGE_CHARS = 1024 * 1024
_CHARS_PER_CARD = 1000


def mint_card_id() -> str:
    return ID_PREFIX + secrets.token_hex(12)


@dataclass(frozen=True)
class Recorder:
    """Where recordings go."""

    store: Store
    metrics: Metrics
    # By reply id. A reply leaves only after the store has been given its end.
    live: dict[str, "Recording"]


class _Notes:
    """What a choice says beside its text, as far as it is kept."""

    def __init__(self) -> None:
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.sources: dict[str, str] = {}
        self._room = _NOTES_KEPT

    def add(self, event: ReasoningDelta | RefusalDelta | Citation) -> None:
        if isinstance(event, Citation):
            if len(self.sources) < _SOURCES_KEPT and not self.sources.get(event.url):
                self.sources[event.url] = event.title
        elif isinstance(event, RefusalDelta):
            self.refusal.append(event.text)
        elif self._room > 0:
            self.reasoning.append(event.text[: self._room])
            self._room -= len(event.text)


class Recording:
    """A request's replies: one for each choice, of which the first is `reply`."""

    def __init__(
        self, recorder: Recorder, reply: ReplyRow, prompt: str, pipeline: Pipeline, *, task: bool
    ) -> None:
        """A `task` is not shown as live, and is stored only if it makes calls."""
        self.reply = reply
        self.pipeline = pipeline
        self.cards: dict[str, CardRow] = {}
        # Who allowed or denied a call, by the backend's id for it.
        self.decided_by: dict[str, str] = {}
        self.last_byte_at: float | None = None
        self._notes: defaultdict[int, _Notes] = defaultdict(_Notes)
        self._progress_stored_at = 0.0
        self._prompt_hash = memory.text_hash(prompt)
        self._recorder = recorder
        self._is_task = task
        # The state and fingerprint with which `reply` was stored.
        self._ending: tuple[ReplyState, str] | None = None

    @contextmanager
    def live(self) -> Iterator[None]:
        live = self._recorder.live
        if not self._is_task:
            live[self.reply.id] = self
        try:
            yield
        finally:
            live.pop(self.reply.id, None)

    def so_far(self, choice: int = 0) -> ReplyRow:
        row = replace(self.reply, text=self.pipeline.choices[choice].ledger.text)
        if choice:  # the backend's session goes on from the first
            row.id = self._reply_id(choice)
            row.leave_session()
        if notes := self._notes.get(choice):
            row.reasoning = "".join(notes.reasoning) or None
            row.refusal = "".join(notes.refusal) or None
            row.sources = [{"url": url, "title": title} for url, title in notes.sources.items()]
        return row

    def remembered(self) -> Remembered:
        choice = self.pipeline.choices[0]
        row = replace(self.so_far(), blocks=choice.blocks)
        if self._ending:
            row.state, row.fingerprint = self._ending
        return row.remembered(choice.ledger.cards)

    def add(self, events: list[Event]) -> None:
        """Note the events that the pipeline does not keep, and queue the cards for the store."""
        changed: defaultdict[int, list[CardRow]] = defaultdict(list)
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
                    self.reply.usage = event.public()
                case SessionUpdate():
                    self.reply.handle = event.handle
            if not (self.reply.first_byte_at or type(event) is StreamOpened):
                self.reply.first_byte_at = time.time()
        for choice, rows in changed.items():
            so_far = partial(self.so_far, choice)
            self._recorder.store.queue.save(self._reply_id(choice), so_far, rows, ended=False)

    def withdraw(self) -> None:
        """The request was refused after it had taken a place in a session."""
        if self.reply.session_key:
            reply_id = self.reply.id
            self._recorder.store.queue.submit(lambda c: sessions.withdraw(c, reply_id), [reply_id])

    async def finish(self, end: End, shown: Shown, reached: bool) -> None:
        """Store the whole reply, and wait for its commit."""
        metrics, queue = self._recorder.metrics, self._recorder.store.queue
        if not (reached and may_have_run(end)):
            self.reply.leave_session()
        self.reply.asked = [card.id for card in self.pipeline.choices[0].ledger.asked()] or None
        self.reply.ended_at = time.time()
        self.reply.last_byte_at = (
            (self.last_byte_at or self.reply.started_at) if end.failure else self.reply.ended_at
        )
        self.reply.finish_reason = end.reason
        for index, choice in self.pipeline.choices.items():
            for dialect in choice.scanner.malformed:
                metrics.malformed.labels(dialect).inc()
            cards = choice.ledger.cards
            for card in cards:
                metrics.cards.labels(card.state).inc()
            # After a Stop the next turn can come at once, and must find this reply in the queue.
            if not end.failure and _is_large(cards):
                self._save(await asyncio.to_thread(self._finished, index, end, shown), index)
            elif cards or not self._is_task:
                self._save(self._finished(index, end, shown), index)
        await queue.flush()
        outcome = end.failure.code if end.failure else "done"
        metrics.streams.labels(self.reply.view, outcome).inc()
        if outcome.startswith(("upstream_", "frame_")):
            metrics.upstream_errors.labels(self.reply.upstream, outcome).inc()

    def _progress_is_due(self) -> bool:
        """The store has live output only for the viewers of other replicas."""
        if due := time.monotonic() - self._progress_stored_at >= _PROGRESS_STORED_SECONDS:
            self._progress_stored_at = time.monotonic()
        return due

    def _card_row(self, update: CardUpdate) -> CardRow:
        card, old, now = update.card, self.cards.get(update.card.id), time.time()
        # A call that is first seen at its end has no known duration.
        duration = max(0, now - old.started_at) if old and card.state in FINAL else None
        if duration is not None:
            self._recorder.metrics.tool_duration.labels(card.state).observe(duration)
        decided_by = self.decided_by.get(card.tool_use_id or "") if card.approval else None
        row = self.cards[card.id] = CardRow(
            card,
            self._reply_id(update.choice),
            self.reply.conversation,
            self.reply.model,
            old.started_at if old else now,
            duration,
            decided_by,
            (old and old.decided_at) or (now if decided_by else None),
        )
        return row

    def _save(self, row: ReplyRow, choice: int) -> None:
        # All its cards go again, so that the queue holds the reply whole while the store is down.
        rows = [self.cards[card.id] for card in self.pipeline.choices[choice].ledger.cards]
        self._recorder.store.queue.save(row.id, lambda: row, rows, ended=True)

    def _reply_id(self, choice: int) -> str:
        return f"{self.reply.id}_{choice}" if choice else self.reply.id

    def _finished(self, index: int, end: End, shown: Shown) -> ReplyRow:
        choice, row = self.pipeline.choices[index], self.so_far(index)
        cards = choice.ledger.cards
        row.shown = memory.text_hash(shown(index, row.text))
        calls = ((c.tool_use_id or "", c.name, c.input) for c in cards if c.runner == "client")
        if row.text or cards or not end.failure:  # no client sends back what it never got
            row.fingerprint = memory.fingerprint(row.tenant, self._prompt_hash, row.shown, calls)
        row.digest, row.blocks = memory.digest(cards, choice.blocks), choice.blocks or None
        row.state, row.error = (
            _state(end),
            end.failure.message[:_ERROR_KEPT] if end.failure else None,
        )
        row.owner = None
        if not index:
            self._ending = row.state, row.fingerprint
        return row


def _is_large(cards: list[Card]) -> bool:
    """Whether hashing them would hold up other streams."""
    return sum(_CHARS_PER_CARD + len(card.result or "") for card in cards) > _LARGE_CHARS


def may_have_run(end: End) -> bool:
    """False if the backend answered with a status that says that it turned the request away."""
    response = end.failure and end.failure.response
    return not response or response.status >= 500 or response.status == 408


def _state(end: End) -> ReplyState:
    if not end.failure:
        return "done"
    return "interrupted" if end.failure.code in ("client_left", "shutting_down") else "error"
