"""Writing down a reply as it passes: its cards as they change, and all of it at the end."""

import secrets
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from toolcards.history import memory
from toolcards.model.cards import FINAL, ID_PREFIX
from toolcards.model.events import CardUpdate, End, Event, SessionUpdate, Usage
from toolcards.model.turns import Change
from toolcards.runs.pipeline import Pipeline
from toolcards.store import sessions
from toolcards.store.rows import CardRow, ReplyRow, ReplyState
from toolcards.store.store import Store
from toolcards.telemetry.metrics import Metrics

Shown = Callable[[int, str], str]

PROMPT_KEPT = 2000
_ERROR_KEPT = 2000
_REBUILDS_KEPT = 50
_REBUILD_BYTES_KEPT = 32 * 1024 * 1024


def mint_card_id() -> str:
    return ID_PREFIX + secrets.token_hex(12)


@dataclass(frozen=True)
class Recorder:
    """Where recordings go."""

    store: Store
    metrics: Metrics
    activity: "Activity"


class Recording:
    """A request's replies: one for each choice, of which the first is `reply`."""

    __slots__ = ("_is_task", "_prompt_hash", "_recorder", "cards", "pipeline", "reply")

    def __init__(
        self, recorder: Recorder, reply: ReplyRow, prompt: str, pipeline: Pipeline, *, task: bool
    ) -> None:
        """A `task` is not shown as live, and is stored only if it makes calls."""
        self.reply = reply
        self.pipeline = pipeline
        self.cards: dict[str, CardRow] = {}
        self._prompt_hash = memory.text_hash(prompt)
        self._recorder = recorder
        self._is_task = task

    @contextmanager
    def live(self) -> Iterator[None]:
        live = self._recorder.activity.live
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
        return row

    def add(self, events: list[Event]) -> None:
        """Note the events that the pipeline does not keep, and queue the cards for the store."""
        changed: defaultdict[int, list[CardRow]] = defaultdict(list)
        for event in events:
            if type(event) is CardUpdate:
                changed[event.choice].append(self._card_row(event))
            elif type(event) is Usage:
                self.reply.usage = event.public()
            elif type(event) is SessionUpdate:
                self.reply.handle = event.handle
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
        for index, choice in self.pipeline.choices.items():
            for dialect in choice.scanner.malformed:
                metrics.malformed.labels(dialect).inc()
            for card in choice.ledger.cards:
                metrics.cards.labels(card.state).inc()
            if choice.ledger.cards or not self._is_task:
                self._save(self._finished(index, end, shown), index)
        await queue.flush()
        outcome = end.failure.code if end.failure else "done"
        metrics.streams.labels(self.reply.view, outcome).inc()
        if outcome.startswith(("upstream_", "frame_")):
            metrics.upstream_errors.labels(self.reply.upstream, outcome).inc()

    def _card_row(self, update: CardUpdate) -> CardRow:
        card, old, now = update.card, self.cards.get(update.card.id), time.time()
        # A call that is first seen at its end has no known duration.
        duration = max(0, now - old.started_at) if old and card.state in FINAL else None
        if duration is not None:
            self._recorder.metrics.tool_duration.labels(card.state).observe(duration)
        row = self.cards[card.id] = CardRow(
            card,
            self._reply_id(update.choice),
            self.reply.conversation,
            self.reply.model,
            old.started_at if old else now,
            duration,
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
        row.ended_at, row.owner = time.time(), None
        return row


def may_have_run(end: End) -> bool:
    """False if the backend answered with a status that says that it turned the request away."""
    response = end.failure and end.failure.response
    return not response or response.status >= 500 or response.status == 408


def _state(end: End) -> ReplyState:
    if not end.failure:
        return "done"
    return "interrupted" if end.failure.code in ("client_left", "shutting_down") else "error"


@dataclass(frozen=True)
class RebuildReport:
    """A request as it came and as it went upstream. It is kept in memory only."""

    reply_id: str
    changes: list[Change]
    received: bytes
    sent: bytes


class Activity:
    """What this process is doing now and did a moment ago, for those who watch."""

    def __init__(self) -> None:
        # By reply id. A reply leaves only after the store has been given its end.
        self.live: dict[str, Recording] = {}
        self.rebuilds: OrderedDict[str, RebuildReport] = OrderedDict()
        self._rebuild_bytes = 0

    def note_rebuild(self, report: RebuildReport) -> None:
        self.rebuilds[report.reply_id] = report
        self._rebuild_bytes += len(report.received) + len(report.sent)
        while len(self.rebuilds) > _REBUILDS_KEPT or self._rebuild_bytes > _REBUILD_BYTES_KEPT:
            _, oldest = self.rebuilds.popitem(last=False)
            self._rebuild_bytes -= len(oldest.received) + len(oldest.sent)
