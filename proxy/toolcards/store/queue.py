"""Writes on their way to the database.

Whatever has gathered is committed in one transaction on a thread of its own, so the event loop
does no database work and a busy proxy makes few commits. A slow commit is waited for. While the
database fails, the writes stay here, up to a limit, and nobody waits for them.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from math import inf

from toolcards.store.backlog import Backlog, Job, Write
from toolcards.store.committer import Committer
from toolcards.store.peers import Listener
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.saver import Snapshot
from toolcards.store.watchdog import Wait, Watchdog

log = logging.getLogger("toolcards.store")

_GATHER_SECONDS = 0.02
# The more cards a reply has, the more index pages a commit rewrites, so its commits get rarer.
_GATHER_SECONDS_PER_CARD = 0.0005
# A commit costs several times as much as a row in it, so they also get rarer as replies get many.
_GATHER_SECONDS_PER_REPLY = 0.0025
_LONGEST_GATHER_SECONDS = 0.5
_RETRY_SECONDS = 0.5
_LAST_TRY_SECONDS = 5.0
_BATCH_WRITES = 256


def _gather_seconds(cards: int, open_replies: int) -> float:
    """How long a change to a reply with this many cards may wait for others to share its commit."""
    wanted = max(cards * _GATHER_SECONDS_PER_CARD, open_replies * _GATHER_SECONDS_PER_REPLY)
    return min(max(_GATHER_SECONDS, wanted), _LONGEST_GATHER_SECONDS)


def _snapshot(write: Write) -> Snapshot:
    reply = write.ended or (write.reply and write.reply())
    cards = list(write.cards.values())
    return Snapshot(write.reply_ids, reply, cards, bool(write.ended), write.job)


class WriteQueue:
    def __init__(
        self,
        committer: Committer,
        watchdog: Watchdog,
        committed: Listener,
        most_writes: int,
        most_bytes: int,
    ) -> None:
        # Why writes are failing, or None.
        self.problem: str | None = None
        self.dropped = 0
        self.backlog = Backlog()
        self._committer = committer
        self._watchdog = watchdog
        self._committed = committed
        self._most_writes, self._most_bytes = most_writes, most_bytes
        # What the committer has now, each as it was when it was taken.
        self._batch: dict[Write, Snapshot] = {}
        self._batch_number = 0
        self._commit_wait = Wait(partial(self._fail, "it does not answer"))
        # Replies that the database holds as open.
        self._begun: set[str | int] = set()
        # Callers of `flush`, each with the number of the last write that it waits for.
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._loop = asyncio.get_running_loop()
        self._scheduled = self._closed = False
        # After a failed commit, one write is enough to learn whether the store is back.
        self._trial = False
        # When the most urgent write wants its commit, and the timer that starts it.
        self._due = inf
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self.backlog)

    def save(
        self, reply_id: str, reply: Callable[[], ReplyRow], cards: Iterable[CardRow], *, ended: bool
    ) -> None:
        """Queue the cards that changed. With `ended`, `cards` has to be all of the reply's."""
        write = self.backlog.add_reply(reply_id, reply, cards, ended)
        if self.problem:
            self.backlog.measure(write)
            self._drop_excess()
        latest = next(reversed(write.cards.values()), None)
        if latest and not ended:
            self._commit_within(_gather_seconds(latest.card.index, len(self._begun)))
        else:
            self._commit_within(_GATHER_SECONDS)

    def submit(self, job: Job, reply_ids: Sequence[str] = (), size: int = 0) -> None:
        """`size` is the bytes that the job holds, if they can be many."""
        self.backlog.add_job(job, reply_ids, size)
        if self.problem:
            self._drop_excess()
        self._commit_within(_GATHER_SECONDS)

    async def flush(self) -> None:
        """Wait until all that was queued is committed, unless the store is failing."""
        if self.problem or not self.backlog:
            return
        done = self._loop.create_future()
        self._waiters.append((self.backlog.last_number, done))
        self._schedule()
        await done

    def snapshots(self) -> list[Snapshot]:
        """All that the store has not taken yet."""
        return list(map(_snapshot, self.backlog))

    async def close(self) -> None:
        if self.problem and self._batch:
            self._watchdog.watch(self._commit_wait)
        self.problem = None  # one last try
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_TRY_SECONDS):
                await self.flush()
        self._closed = True
        self._cancel_timer()
        self._committer.stop(wait=not self._batch)

    def _drop_excess(self) -> None:
        """The rest of a reply that is partly stored is spared, or it would stay open for good."""
        while len(self.backlog) > self._most_writes or self.backlog.size > self._most_bytes:
            droppable = (w for w in self.backlog if not (w.key in self._begun or w in self._batch))
            if not (oldest := next(droppable, None)):
                return
            self.backlog.remove(oldest)
            self.dropped += 1
            if self.dropped & (self.dropped - 1) == 0:  # at each power of two
                log.error("The store's queue is full: %d writes dropped so far.", self.dropped)

    def _commit_within(self, seconds: float) -> None:
        if (due := self._loop.time() + seconds) < self._due:
            self._due = due
            if not self.problem:
                self._cancel_timer()
        self._schedule()

    def _schedule(self) -> None:
        """Look at the queue once this turn of the loop has added all that it has."""
        if not (self._scheduled or self._batch):
            self._scheduled = True
            self._loop.call_soon(self._start_or_gather)

    def _start_or_gather(self) -> None:
        self._scheduled = False
        if self._batch or self._closed or not self.backlog:
            return
        if self._waiters or (self.problem and not self._trial):
            self._start()
        elif not self._timer:
            pause = _RETRY_SECONDS if self.problem else self._due - self._loop.time()
            self._timer = self._loop.call_later(pause, self._start)

    def _start(self) -> None:
        self._cancel_timer()
        for write in islice(self.backlog, 1 if self._trial else _BATCH_WRITES):
            self._batch[write] = _snapshot(write)
            write.taken, self._batch_number = True, write.number
        self._due = inf if len(self._batch) == len(self.backlog) else 0
        if self._batch:
            self._watchdog.watch(self._commit_wait)
            self._committer.put(list(self._batch.values()), self._report)

    def _report(self, refused: int, problem: str | None) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._finish, refused, problem)

    def _finish(self, refused: int, problem: str | None) -> None:
        self._watchdog.forget(self._commit_wait)
        self.dropped += refused
        batch, self._batch = self._batch, {}
        was_trial, self._trial = self._trial, bool(problem)
        self._schedule()
        if problem:
            for write in batch:
                write.taken = False
            self._due = 0
            self._fail(problem)
            return
        for write, snapshot in batch.items():
            if snapshot.ended:
                self._begun.discard(write.key)
            elif snapshot.reply:
                self._begun.add(write.key)
            if write.taken:
                self.backlog.remove(write)
            elif not write.ended:
                self.backlog.remove_cards(write, snapshot.cards)
        if self.problem and not (was_trial and self.backlog):
            log.warning("The store works again.")
            self.problem = None
        while self._waiters and self._waiters[0][0] <= self._batch_number:
            self._wake_first()
        self._committed([reply_id for write in batch for reply_id in write.reply_ids])

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _fail(self, problem: str) -> None:
        if not self.problem:
            log.error("The store is failing (%s). Chats go on, and writes wait.", problem)
            for write in self.backlog:
                self.backlog.measure(write)
        self.problem = problem
        self._drop_excess()
        while self._waiters:
            self._wake_first()

    def _wake_first(self) -> None:
        _, waiter = self._waiters.popleft()
        if not waiter.done():
            waiter.set_result(None)
