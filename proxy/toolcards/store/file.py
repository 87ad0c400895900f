"""Noticing that the SQLite file was deleted, moved or replaced, and going on with a new one.

SQLite keeps writing to a file that has lost its name, and reports nothing.
"""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from toolcards.store.database import StoreError, open_engine
from toolcards.store.peers import FilePeers

log = logging.getLogger("toolcards.store")

_OTHER_PROCESS_SECONDS = 30


class StoreFile:
    def __init__(self, engine: sa.Engine, path: Path, peers: FilePeers) -> None:
        # Whether what was stored earlier has gone with its file.
        self.replaced = False
        self._engine = engine
        self._path = path
        self._peers = peers
        self._wal, self._wal_index = Path(f"{path}-wal"), Path(f"{path}-shm")
        # The pool keeps both files open, so no other file can be given their numbers.
        self._inode, self._wal_inode = _inode(path), _inode(self._wal)
        sa.event.listen(engine, "do_connect", self._refuse_if_gone)

    def is_gone(self) -> bool:
        return _inode(self._path) != self._inode

    def reopen(self) -> None:
        """Use the store that is at the path now, or make one. This blocks."""
        self._peers.hold_lock()
        with FileLock(self._peers.folder / "reopening", timeout=_OTHER_PROCESS_SECONDS):
            if not self._path.exists() or _inode(self._wal) == self._wal_inode:
                # This log is the old file's. A moved file needs it, and it would ruin another.
                with suppress(sa.exc.SQLAlchemyError, StoreError), self._engine.connect() as old:
                    old.exec_driver_sql("PRAGMA wal_checkpoint(FULL)")
                self._wal.unlink(missing_ok=True)
                self._wal_index.unlink(missing_ok=True)
            self._wal_inode = None
            self._engine.dispose()
            made = open_engine(str(self._path))
            self._inode, self._wal_inode = _inode(self._path), _inode(self._wal)
            try:
                self._engine.connect().close()
            finally:
                made.dispose()
        self.replaced = True
        log.error(
            "The store %s was deleted or replaced, and what it held is gone. "
            "Replies are kept in a new file of that name.",
            self._path,
        )

    def _refuse_if_gone(self, *_: Any) -> None:
        """A new connection would make a file that anyone can read, and pair it with the old log."""
        if self.is_gone():
            raise StoreError(f"{self._path} was deleted or replaced")


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
