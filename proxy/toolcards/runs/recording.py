"""Writing down a reply as it passes: its cards as they change, and all of it at the end."""

import secrets
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from toolcards.history import memory
from toolcards.model.cards import CLIENT, FINAL, ID_PREFIX
from toolcards.model.events import End
from toolcards.model.turns import Change
from toolcards.runs.pipeline import Pipeline
from toolcards.store.rows import CardRow, ReplyRow, ReplyState
from toolcards.store.store import Store
from toolcards.telemetry.metrics import Metrics

PROMPT_KEPT = 2000
_REBUILDS_KEPT = 50
_REBUILD_BYTES_KEPT = 32 * 1024 * 1024


def mint_card_id() -> str:
    return ID_PREFIX + secrets.token_hex(12)


class Recording:
    """A request's replies: one for each choice, of which the first is `reply`."""

    __slots__ = ("_metrics", "_prompt_hash", "_store", "cards", "pipeline", "reply")

    def __init__(
        self, reply: ReplyRow, prompt: str, pipeline: Pipeline, store: Store, metrics: Metrics
    ) -> None:
        self.reply = reply
        self.pipeline = pipeline
        self.cards: dict[str, CardRow] = {}
        self._prompt_hash = memory.text_hash(prompt)
        self._store = store
        self._metrics = metrics

    def so_far(self, choice: int = 0) -> ReplyRow:
        reply_id = self._reply_id(choice)
        return replace(self.reply, id=reply_id, text=self.pipeline.choices[choice].ledger.text)

    def collect(self) -> None:
        """Queue the pipeline's card changes for the store."""
        now = time.time()
        changed: defaultdict[int, list[CardRow]] = defaultdict(list)
        for update in self.pipeline.updates:
            card, old = update.card, self.cards.get(update.card.id)
            # A call that is first seen at its end has no known duration.
            duration = max(0, now - old.started_at) if old and card.state in FINAL else None
            row = self.cards[card.id] = CardRow(
                card,
                self._reply_id(update.choice),
                self.reply.conversation,
                self.reply.model,
                old.started_at if old else now,
                duration,
            )
            changed[update.choice].append(row)
            if duration is not None:
                self._metrics.tool_duration.labels(card.state).observe(duration)
        self.pipeline.updates.clear()
        for choice, rows in changed.items():
            so_far = partial(self.so_far, choice)
            self._store.queue.save(self._reply_id(choice), so_far, rows, ended=False)

    def finish(self, end: End, *, keep: bool = True) -> None:
        """Queue the whole reply. Without `keep`, only a reply that made calls is stored."""
        self.collect()
        for index, choice in self.pipeline.choices.items():
            for dialect in choice.scanner.malformed:
                self._metrics.malformed.labels(dialect).inc()
            for card in choice.ledger.cards:
                self._metrics.cards.labels(card.state).inc()
            if keep or choice.ledger.cards:
                self._save(self._finished(index, end), index)

    def _save(self, row: ReplyRow, choice: int) -> None:
        # All its cards go again, so that the queue holds the reply whole while the store is down.
        rows = [self.cards[card.id] for card in self.pipeline.choices[choice].ledger.cards]
        self._store.queue.save(row.id, lambda: row, rows, ended=True)

    def _reply_id(self, choice: int) -> str:
        return f"{self.reply.id}_{choice}" if choice else self.reply.id

    def _finished(self, index: int, end: End) -> ReplyRow:
        choice, row = self.pipeline.choices[index], self.so_far(index)
        cards, shown = choice.ledger.cards, self.pipeline.writer.shown(index)
        row.shown = memory.text_hash(row.text if shown is None else shown)
        calls = ((c.tool_use_id or "", c.name, c.input) for c in cards if c.dialect == CLIENT)
        if row.text or cards or not end.failure:  # no client sends back what it never got
            row.fingerprint = memory.fingerprint(row.tenant, self._prompt_hash, row.shown, calls)
        row.digest = memory.digest(cards, choice.blocks)
        row.blocks, row.usage = choice.blocks or None, end.usage
        row.state, row.error = _state(end), end.failure.message if end.failure else None
        row.ended_at, row.owner = time.time(), None
        return row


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

    @contextmanager
    def showing(self, recording: Recording) -> Iterator[None]:
        self.live[recording.reply.id] = recording
        try:
            yield
        finally:
            del self.live[recording.reply.id]

    def note_rebuild(self, report: RebuildReport) -> None:
        self.rebuilds[report.reply_id] = report
        self._rebuild_bytes += len(report.received) + len(report.sent)
        while len(self.rebuilds) > _REBUILDS_KEPT or self._rebuild_bytes > _REBUILD_BYTES_KEPT:
            _, oldest = self.rebuilds.popitem(last=False)
            self._rebuild_bytes -= len(oldest.received) + len(oldest.sent)
