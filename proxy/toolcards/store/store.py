"""The store as the event loop sees it. Nothing here blocks, and no failure stops a chat."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from toolcards.history.memory import Remembered
from toolcards.model.cards import Card
from toolcards.model.limits import Limits
from toolcards.store import prune, reads, writes
from toolcards.store.committer import Committer
from toolcards.store.database import StoreError, cause, is_locked
from toolcards.store.file import StoreFile
from toolcards.store.peers import FilePeers, Listener, Peers, PostgresPeers
from toolcards.store.queue import WriteQueue
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.spool import Spools
from toolcards.store.watchdog import Wait, Watchdog

log = logging.getLogger("toolcards.store")
T = TypeVar("T")

_SWEEP_SECONDS = 2.0
_EXIT_POLL_SECONDS = 0.05
_PRUNE_SECONDS = 3600.0
_DAY = 86_400
_QUEUE_BYTES = Limits().store_queue_bytes


class Store:
    def __init__(self, engine: sa.Engine, queue_limit: int, queue_bytes: int) -> None:
        self.engine = engine
        self.peers: Peers
        self.file: StoreFile | None = None
        if engine.dialect.name == "postgresql":
            self.peers = PostgresPeers(engine)
        else:
            path = Path(str(engine.url.database))
            self.peers = FilePeers(path)
            self.file = StoreFile(engine, path, self.peers)
        self._watchdog = Watchdog(engine)
        committer = Committer(engine, self.peers, self.file)
        self.queue = WriteQueue(committer, self._watchdog, self._changed, queue_limit, queue_bytes)
        self._spools = Spools(engine)
        self._listeners: set[Listener] = set()
        self._read_problem: str | None = None
        # Browsing has threads of its own, so that a slow search cannot hold up a chat.
        self._chat_threads = ThreadPoolExecutor(4, "toolcards-chat")
        self._browse_threads = ThreadPoolExecutor(2, "toolcards-browse")

    @property
    def problem(self) -> str | None:
        return self.queue.problem or self._read_problem

    @contextmanager
    def watch(self, listener: Listener) -> Iterator[None]:
        """Hear of every commit, this replica's or another's. The listener must be quick."""
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.discard(listener)

    async def run(self, work: Callable[[sa.Connection], T]) -> T:
        """One short transaction that a chat waits for. Raises StoreError."""
        future = self._chat_threads.submit(self._transact, work)
        result = asyncio.wrap_future(future)
        try:
            async with asyncio.timeout(None) as deadline:
                wait = Wait(
                    give_up=lambda: deadline.reschedule(0),
                    running=future.running,
                    failing=lambda: bool(self.problem),
                )
                self._watchdog.watch(wait)
                try:
                    return await result
                finally:
                    self._watchdog.forget(wait)
        except TimeoutError:
            raise StoreError("the database does not answer") from None

    async def browse(self, work: Callable[[sa.Connection], T]) -> T:
        """One transaction that no chat waits for. Raises StoreError."""
        return await asyncio.wrap_future(self._browse_threads.submit(self._transact, work))

    async def recall(
        self,
        tenant: str,
        conversation: str,
        card_ids: Collection[str],
        prints: Mapping[str, int],
        texts: Mapping[str, str] = {},
    ) -> list[Remembered]:
        """See `reads.recall`. Queued replies count too: the next turn can follow a Stop at once."""
        if not card_ids and not prints:
            return []
        queued = {
            write.ended.id: write.ended.remembered([row.card for row in write.cards.values()])
            for write in self.queue.backlog.matching(conversation, card_ids, prints)
            if write.ended and write.ended.tenant == tenant
        }
        try:
            stored = await self.run(
                lambda c: reads.recall(c, tenant, conversation, card_ids, prints, texts)
            )
        except StoreError as error:
            self._note_read(str(error))
            stored = []
        # A reply may have been committed meanwhile, or be there only as it was when it began.
        found = {reply.id: reply for reply in stored if reply.fingerprint or reply.id not in queued}
        return [*found.values(), *(reply for reply in queued.values() if reply.id not in found)]

    async def card(self, card_id: str) -> tuple[CardRow, ReplyRow] | None:
        """A card's latest state, queued or stored. Raises StoreError."""
        if (write := self.queue.backlog.with_card(card_id)) and write.reply:
            return write.cards[card_id], write.reply()
        return await self.run(lambda connection: reads.card_with_reply(connection, card_id))

    def fill_results(self, finished: Sequence[tuple[str, Card]]) -> None:
        cards = [card for _, card in finished]
        reply_ids = list({reply_id for reply_id, _ in finished})
        size = sum(len(card.result or "") for card in cards)
        self.queue.submit(partial(writes.fill_results, finished=cards), reply_ids, size)

    async def wait_for_writes(self, out_of_time: Callable[[], bool]) -> None:
        """At exit, give a failing store time to return."""
        if self.queue.problem and not out_of_time():
            with suppress(StoreError):  # the last try reports it
                await self._spool()  # first, since a service manager may not wait as long
        while self.queue.problem and self._has_replies_queued() and not out_of_time():
            await asyncio.sleep(_EXIT_POLL_SECONDS)

    def _has_replies_queued(self) -> bool:
        """The other writes are housekeeping, which is done again or expires."""
        return any(write.reply_ids for write in self.queue.backlog)

    async def _spool(self) -> None:
        if not self._has_replies_queued():
            self._spools.withdraw()
            return
        left = self.queue.snapshots()
        path = await asyncio.to_thread(self._spools.keep, left)
        log.warning("%d writes wait for the store, and are kept in %s.", len(left), path)

    async def _commit_spools(self) -> None:
        if self._spools.left:
            try:
                await asyncio.to_thread(self._spools.commit_left)
            except (sa.exc.SQLAlchemyError, StoreError, OSError) as error:
                log.debug("The store does not take what was kept on disk yet: %s", cause(error))
            else:
                self._changed(None)

    def _transact(self, work: Callable[[sa.Connection], T]) -> T:
        while True:
            was_committing = bool(self.queue.backlog)
            try:
                with self.engine.begin() as connection:
                    return work(connection)
            except (sa.exc.SQLAlchemyError, OSError) as error:
                # The lock may be a slow commit's. If it is not, that commit fails on it too.
                committing = was_committing or bool(self.queue.backlog)
                if self.problem or not (committing and is_locked(error)):
                    raise StoreError(cause(error)) from None

    def _changed(self, reply_ids: Sequence[str] | None) -> None:
        for listener in list(self._listeners):
            listener(reply_ids)

    def _note_read(self, problem: str | None) -> None:
        if problem and not self._read_problem:
            log.error("The store cannot be read (%s). History comes from requests alone.", problem)
        self._read_problem = problem

    async def _sweep(self) -> None:
        """Close what dead processes left open. This also shows whether the database answers."""

        def sweep(connection: sa.Connection) -> list[str]:
            closed = []
            for owner in reads.owners(connection):
                if owner != self.peers.me and self.peers.is_dead(connection, owner):
                    closed += writes.close_replies_of(connection, owner)
            self.peers.announce(connection, closed)
            return closed

        try:
            closed = await self.run(sweep)
        except StoreError as error:
            self._note_read(str(error))
            return
        self._note_read(None)
        if closed:
            log.warning("Interrupted %d replies that a stopped process left open.", len(closed))
            self._changed(closed)

    async def _run_maintenance(self, retention_days: float | None) -> None:
        due = 0.0
        while True:
            if (now := time.time()) >= due:
                due = now + _PRUNE_SECONDS
                self.queue.submit(partial(writes.expire_facts, now=now))
                if retention_days is not None:
                    await self._prune(now - retention_days * _DAY)
            await asyncio.sleep(_SWEEP_SECONDS)
            if self.file and self.file.is_gone() and not self.queue.backlog:
                self.queue.submit(lambda _: None)  # the committer reopens the file before a write
            await self._commit_spools()
            await self._sweep()

    async def _prune(self, before: float) -> None:
        old = prune.matching(before)
        try:
            pruned, _ = await self.browse(lambda _: prune.delete_replies(self.engine, old))
        except StoreError as error:
            log.error("Could not delete old replies: %s", error)
        else:
            if pruned:
                log.info("Deleted %d replies that were older than the retention time.", pruned)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        engine: sa.Engine,
        queue_limit: int,
        retention_days: float | None = None,
        queue_bytes: int = _QUEUE_BYTES,
    ) -> AsyncIterator["Store"]:
        store = cls(engine, queue_limit, queue_bytes)
        await store.peers.join(store._changed)
        await store._commit_spools()
        await store._sweep()
        maintenance = asyncio.create_task(store._run_maintenance(retention_days))
        try:
            yield store
        finally:
            maintenance.cancel()
            with suppress(asyncio.CancelledError):
                await maintenance
            await store.queue.close()
            try:
                await store._spool()
            finally:
                store._watchdog.close()
                await store.peers.leave()
                for threads in (store._chat_threads, store._browse_threads):
                    threads.shutdown(wait=not store.problem, cancel_futures=True)
                engine.dispose()
