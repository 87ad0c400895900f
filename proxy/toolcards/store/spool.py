"""Writes that the store did not take before the proxy stopped, kept on disk for the next start.

A spool is itself a small SQLite store. So it holds whatever a store can, and the migrations bring
one that an earlier release left up to date.
"""

import logging
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from toolcards.history.memory import hash_of
from toolcards.jsontext import Json
from toolcards.store import facts
from toolcards.store.committer import is_refusal
from toolcards.store.database import StoreError, cause, local_path, open_engine
from toolcards.store.saver import Saver, Snapshot
from toolcards.store.schema import cards, metadata, replies
from toolcards.store.writes import insert

log = logging.getLogger("toolcards.store")

_COMMITTED = "spool"
_REMEMBERED_SECONDS = 30 * 86_400
# The queue had the last word on these rows. Of any other row, the store's version stands.
_REPLACED = (replies, cards)


class Spools:
    """The spools of one store. Every method blocks."""

    def __init__(self, engine: sa.Engine) -> None:
        url = engine.url
        self._engine = engine
        if engine.dialect.name == "sqlite":
            self._folder = local_path(str(url.database), "spool")
        else:
            server = url.host or url.query.get("host"), url.port or url.query.get("port")
            name = hash_of(*map(str, (*server, url.username, url.database)))
            self._folder = local_path("postgresql://", "spool") / name
        self._own = self._folder / f"{time.time_ns()}-{secrets.token_hex(4)}.db"
        self.left = sorted(self._folder.glob("*.db"))

    def keep(self, writes: Sequence[Snapshot]) -> Path:
        """Make these writes this process's spool, in place of any before. Raises StoreError."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self._folder) as scratch:
                draft = Path(scratch, "draft")
                _write(draft, writes)
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
                draft.replace(self._own)
        except (OSError, sa.exc.SQLAlchemyError, StoreError) as error:
            raise StoreError(
                f"The store did not take {len(writes)} writes, and they cannot be kept in "
                f"{self._folder} either: {cause(error)}"
            ) from None
        return self._own

    def withdraw(self) -> None:
        """The store has taken this process's writes after all."""
        with suppress(FileNotFoundError, NotADirectoryError):
            self._own.unlink()

    def commit_left(self) -> None:
        """Commit what earlier processes left, oldest first. A failing store makes this raise."""
        while self.left:
            path = self.left[0]
            try:
                tables = _read(path)
            except (sa.exc.SQLAlchemyError, StoreError) as error:
                if path.exists():  # or else another replica has committed it
                    log.error("Cannot read the spool %s, which is kept: %s", path, cause(error))
            else:
                self._commit(path, tables)
            del self.left[0]

    def _commit(self, path: Path, tables: dict[sa.Table, list[Json]]) -> None:
        refused = 0
        with self._engine.begin() as connection:
            # A second commit, after a crash or by another replica, would undo later changes.
            if facts.claim(connection, _COMMITTED, path.name, True, _REMEMBERED_SECONDS):
                for table, rows in tables.items():
                    refused += sum(not _put(connection, table, row) for row in rows)
        if refused:
            aside = path.rename(path.with_suffix(".refused"))
            log.error("The store refused %d rows of a spool, which is kept as %s.", refused, aside)
        else:
            path.unlink(missing_ok=True)
            log.info("Committed %d replies that were kept on disk.", len(tables[replies]))


def _write(path: Path, writes: Sequence[Snapshot]) -> None:
    engine = open_engine(str(path))
    try:
        for write in writes:
            try:
                with engine.begin() as connection:
                    Saver().save(connection, [write])
                    if write.job:
                        write.job(connection)
            except Exception as error:
                if not is_refusal(error, has_job=bool(write.job)):
                    raise
                log.error("The spool refused a write, which is dropped: %s", type(error).__name__)
    finally:
        engine.dispose()  # closing the last connection folds the log into the file


def _read(path: Path) -> dict[sa.Table, list[Json]]:
    """Each table's rows in order, without the numbers that the store gives for itself."""
    engine, tables = open_engine(str(path), create=False), {}
    try:
        with engine.connect() as connection:
            for table in metadata.sorted_tables:
                columns = [column for column in table.c if column.key != "seq"]
                keys = [column.key for column in columns]
                rows = connection.execute(sa.select(*columns).order_by(*table.primary_key))
                tables[table] = [dict(zip(keys, row, strict=True)) for row in rows]
    finally:
        engine.dispose()
    return tables


def _put(connection: sa.Connection, table: sa.Table, row: Json) -> bool:
    statement = insert(connection.dialect.name, table).values(row)
    if table in _REPLACED:
        statement = statement.on_conflict_do_update(index_elements=["id"], set_=row)
    else:
        statement = statement.on_conflict_do_nothing()
    try:
        with connection.begin_nested():
            connection.execute(statement)
    except Exception as error:
        if not is_refusal(error, has_job=False):
            raise
        return False
    return True
