"""The thread that commits batches of writes, on a connection that it keeps."""

import logging
import sqlite3
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread

import sqlalchemy as sa

from toolcards.store.database import cause, is_locked
from toolcards.store.file import StoreFile
from toolcards.store.peers import Peers
from toolcards.store.saver import Saver, Snapshot

log = logging.getLogger("toolcards.store")

Batch = Sequence[Snapshot]
# Called on the thread after a batch: how many writes were refused, and why it failed if it did.
Report = Callable[[int, str | None], object]

_BAD_VALUES = (sa.exc.DataError, sa.exc.IntegrityError)
_BAD_OBJECTS = (OverflowError, ValueError, TypeError, LookupError, AttributeError, RecursionError)
_POSTGRES_LIMIT_EXCEEDED = "54"


class Committer:
    def __init__(self, engine: sa.Engine, peers: Peers, file: StoreFile | None) -> None:
        self._engine = engine
        self._peers = peers
        self._file = file
        self._saver = Saver()
        self._connection: sa.Connection | None = None
        self._batches: SimpleQueue[tuple[Batch, Report] | None] = SimpleQueue()
        # A daemon, so that a commit which hangs cannot keep the process alive.
        self._thread = Thread(target=self._run, name="toolcards-writer", daemon=True)
        self._thread.start()

    def put(self, batch: Batch, report: Report) -> None:
        self._batches.put((batch, report))

    def stop(self, *, wait: bool) -> None:
        self._batches.put(None)
        if wait:
            self._thread.join()

    def _run(self) -> None:
        for batch, report in iter(self._batches.get, None):
            try:
                refused, problem = self._commit(batch), None
            except Exception as error:
                refused, problem = 0, cause(error)
            del batch  # or its rows would stay in memory until the next one
            report(refused, problem)
        self._disconnect()

    def _commit(self, batch: Batch) -> int:
        """Returns how many writes the database refused for good."""
        try:
            self._transact(batch)
        except Exception as error:
            if not is_refusal(error, has_job=any(snapshot.job for snapshot in batch)):
                raise
            if len(batch) > 1:
                return sum(self._commit([one]) for one in batch)
            if reply := batch[0].reply:
                self._saver.forget(reply.id)
            log.error("The store refused a write, which is dropped: %s", type(error).__name__)
            return 1
        return 0

    def _transact(self, batch: Batch) -> None:
        """SQLite's lock is not fair, so this waits for as long as others go on committing."""
        seen = None
        while True:
            if self._file and self._file.is_gone():
                self._disconnect()
                self._file.reopen()
            kept = self._connection
            connection = self._connection = kept or self._engine.connect()
            try:
                self._write(connection, batch)
            except Exception as error:
                if is_locked(error) and seen != (seen := _commits_of_others(connection)):
                    continue
                self._disconnect()
                # A kept connection may have gone stale while idle, and the database be fine.
                if not (kept and getattr(error, "connection_invalidated", False)):
                    raise
            else:
                return

    def _write(self, connection: sa.Connection, batch: Batch) -> None:
        with connection.begin():
            same_replies = self._saver.save(connection, batch)
            for snapshot in batch:
                if snapshot.job:
                    snapshot.job(connection)
            self._peers.announce(connection, [i for snapshot in batch for i in snapshot.reply_ids])
        self._saver.note_committed(batch, same_replies)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def _commits_of_others(connection: sa.Connection) -> object:
    """A value that changes when another connection commits to the SQLite file."""
    with connection.begin():
        return connection.exec_driver_sql("PRAGMA data_version").scalar()


def is_refusal(error: Exception, *, has_job: bool) -> bool:
    """Whether a write itself is at fault, so that retrying it would hold up the others for good."""
    original = getattr(error, "orig", None)
    bad_statement = (
        isinstance(error, sa.exc.ProgrammingError)
        or getattr(original, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR
    )
    return (
        isinstance(error, _BAD_VALUES)
        or isinstance(original or error, _BAD_OBJECTS)
        or (getattr(original, "sqlstate", None) or "").startswith(_POSTGRES_LIMIT_EXCEEDED)
        or (has_job and bad_statement)
    )
