"""The store as the event loop sees it. Nothing here blocks, and no failure stops a chat."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from toolcards.history.memory import Turn, Wanted
from toolcards.model.cards import Card
from toolcards.model.limits import Limits
from toolcards.model.request import RequestError
from toolcards.store import approvals, reads, writes
from toolcards.store.committer import Committer
from toolcards.store.database import StoreError, cause, is_locked
from toolcards.store.file import StoreFile
from toolcards.store.peers import FilePeers, Listener, Peers, PostgresPeers
from toolcards.store.queue import WriteQueue
from toolcards.store.recent import RecentCards
from toolcards.store.rows import CardRow, ReplyRow
from toolcards.store.spool import Spools
from toolcards.store.watchdog import Wait, Watchdog

log = logging.getLogger("toolcards.store")
T = TypeVar("T")

_SWEEP_SECONDS = 2.0
_EXIT_POLL_SECONDS = 0.05
_EXPIRE_SECONDS = 3600.0
_SILENT = "the database does not answer"
_QUEUE_BYTES = Limits().store_queue_bytes


def store_unavailable() -> RequestError:
    message = "The store is failing, so nothing was run and nothing has changed. Send it again."
    return RequestError(503, "store_unavailable", message, {"retry-after": "1"})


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
        self._recent = RecentCards()
        self._listeners: set[Listener] = set()
        self._read_problem: str | None = None
        # Transactions that were given up, and that may yet commit.
        self._in_doubt = 0
        # Browsing has threads of its own, so that a slow search cannot hold up a chat.
        self._chat_threads = ThreadPoolExecutor(4, "toolcards-chat")
        self._browse_threads = ThreadPoolExecutor(2, "toolcards-browse")

    @property
    def problem(self) -> str | None:
        return self.queue.problem or self._read_problem or (_SILENT if self._in_doubt else None)

    @contextmanager
    def watch(self, listener: Listener) -> Iterator[None]:
        """Hear of every commit, this replica's or another's. The listener must be quick."""
        self._listeners.add(listener)
        self.peers.want_news(True)
        try:
            yield
        finally:
            self._listeners.discard(listener)
            self.peers.want_news(bool(self._listeners))

    async def until(self, look: Callable[[], Awaitable[T | None]], reply_id: str = "") -> T:
        """What `look` finds, which is tried now and whenever that reply, or any, has changed."""
        changed = asyncio.Event()

        def hear(reply_ids: Sequence[str] | None) -> None:
            if reply_ids is None or not reply_id or reply_id in reply_ids:
                changed.set()

        with self.watch(hear):
            while (found := await look()) is None:
                await changed.wait()
                changed.clear()
        return found

    async def until_news(self) -> None:
        """Wait for the next commit, or the next look at whether the database answers."""
        changed = asyncio.Event()
        with self.watch(lambda _: changed.set()):
            await changed.wait()

    def announce(self, reply_ids: Sequence[str]) -> None:
        """Tell all who watch that `run` has changed these replies."""
        self.queue.submit(lambda _: None, reply_ids)

    def give_back(self, reply_id: str) -> None:
        """The answers with which this process took a turn up never reached its backend."""
        self.queue.submit(lambda c: approvals.take_back(c, reply_id, self.peers.me), [reply_id])

    async def run(
        self, work: Callable[[sa.Connection], T], undo: Callable[[], None] | None = None
    ) -> T:
        """One short transaction that a chat waits for. Raises StoreError.

        It may then have committed all the same, so `undo` is called once it is over.
        """
        future = self._chat_threads.submit(self._transact, work)
        try:
            return await self._wait_for(future)
        except BaseException:
            if undo:
                self._in_doubt += 1
                loop = asyncio.get_running_loop()
                future.add_done_callback(lambda _: loop.call_soon_threadsafe(self._settle, undo))
            raise

    async def run_or_refuse(self, work: Callable[[sa.Connection], T]) -> T:
        """For a request that cannot go on without the store. Raises RequestError."""
        try:
            return await self.run(work)
        except StoreError:
            raise store_unavailable() from None

    def _settle(self, undo: Callable[[], None]) -> None:
        undo()
        self._in_doubt -= 1

    async def _wait_for(self, future: Future[T]) -> T:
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
            raise StoreError(_SILENT) from None

    async def browse(self, work: Callable[[sa.Connection], T]) -> T:
        """One transaction that no chat waits for. Raises StoreError."""
        return await asyncio.wrap_future(self._browse_threads.submit(self._transact, work))

    async def recall(self, wanted: Wanted) -> tuple[list[Turn], bool]:
        """See `reads.recall`. False means that the database could not be asked.

        Queued turns count too, since the next one can follow a Stop at once.
        """
        if wanted.unanswered:
            await self.queue.flush()
        writes = self.queue.backlog.matching(
            wanted.conversation, wanted.card_ids, wanted.fingerprints
        )
        queued = {
            write.ended.id: write.ended.turn([row.card for row in write.cards.values()])
            for write in writes
            if write.ended and write.ended.tenant == wanted.tenant
        }
        try:
            stored = await self.run(partial(reads.recall, wanted=wanted, recent=self._recent))
        except StoreError as error:
            self._note_read(str(error))
            return list(queued.values()), False
        # A turn may have been committed meanwhile, or be there only as it was while it ran.
        found = {turn.id: turn for turn in stored if turn.state != "open" or turn.id not in queued}
        late = [turn for turn in queued.values() if turn.id not in found]
        return [*found.values(), *late], True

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
            self._changed(None)  # whoever waits for news learns that none will come
            return
        if self._read_problem:
            self._changed(None)
        self._note_read(None)
        if closed:
            log.warning("Interrupted %d replies that a stopped process left open.", len(closed))
            self._changed(closed)

    async def _run_maintenance(self) -> None:
        due = 0.0
        while True:
            if (now := time.time()) >= due:
                due = now + _EXPIRE_SECONDS
                self.queue.submit(partial(writes.expire, now=now))
            await asyncio.sleep(_SWEEP_SECONDS)
            if self.file and self.file.is_gone() and not self.queue.backlog:
                self.queue.submit(lambda _: None)  # the committer reopens the file before a write
            await self._commit_spools()
            await self._sweep()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        engine: sa.Engine,
        queue_limit: int,
        queue_bytes: int = _QUEUE_BYTES,
    ) -> AsyncIterator["Store"]:
        store = cls(engine, queue_limit, queue_bytes)
        await store.peers.join(store._changed)
        await store._commit_spools()
        await store._sweep()
        maintenance = asyncio.create_task(store._run_maintenance())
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
