"""The other processes that use the same store: which are alive, and what they have written.

Each process holds a lock named after itself, which the system frees when the process dies. An open
reply whose owner's lock is free will never be finished.
"""

import asyncio
import logging
import secrets
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from math import inf
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout

from toolcards.store.database import cause

log = logging.getLogger("toolcards.store")

# Called with the ids of replies that changed, or with None when any may have.
Listener = Callable[[Sequence[str] | None], None]

_CHANNEL = "toolcards"
_IDS_PER_NOTICE = 200  # a payload holds 8,000 bytes
_LOOK_SECONDS = 0.05
_RECONNECT_SECONDS = 0.5
# A living replica loses its lock with its connection, and needs a moment to take it again.
_ABSENT_SECONDS = 3.0
# After an outage the others may be slower than this one to notice that the database is back.
_REJOIN_SECONDS = 10.0
# An absence that nobody has looked at for this long may have ended meanwhile.
_STALE_SECONDS = 10.0

# By default the server would hold a vanished machine's lock for two hours, and may be set to end
# an idle session. Going through pg_settings skips what an older server lacks.
_WATCH_THIS_SESSION = """
    SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
        ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '3'),
        ('tcp_keepalives_count', '3'), ('tcp_user_timeout', '20000'), ('idle_session_timeout', '0')
    ) AS settings (name, wanted) USING (name)
"""
_IS_LOCKED = sa.text(
    "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1"
    " AND (classid::bigint << 32 | objid::bigint) = :owner)"
)


class Peers(ABC):
    def __init__(self) -> None:
        self.me = str(secrets.randbits(63))

    @abstractmethod
    async def join(self, listener: Listener) -> None: ...

    @abstractmethod
    async def leave(self) -> None: ...

    def want_news(self, wanted: bool) -> None:
        """Whether anything in this process waits to hear of the others' commits."""
        return

    @abstractmethod
    def is_dead(self, connection: sa.Connection, owner: str) -> bool: ...

    @abstractmethod
    def announce(self, connection: sa.Connection, reply_ids: Sequence[str]) -> None:
        """Tell the others of a change, when this transaction commits."""


class FilePeers(Peers):
    """Processes on one SQLite file.

    SQLite notifies nobody. So while there are others and news is wanted, this reads its counter of
    commits, and tells that anything may have changed.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.folder = Path(f"{path}-locks")
        self._path = path
        self._listener: Listener | None = None
        self._task: asyncio.Task[None] | None = None
        self._lock = FileLock(self.folder / self.me, thread_local=False)

    async def join(self, listener: Listener) -> None:
        self._listener = listener
        self.hold_lock()

    def want_news(self, wanted: bool) -> None:
        if wanted and self._listener and not self._task:
            self._task = asyncio.create_task(self._listen(self._listener))
        elif self._task and not wanted:
            self._task.cancel()
            self._task = None

    async def _listen(self, listener: Listener) -> None:
        uri = f"{self._path.as_uri()}?mode=ro"
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(OSError, sqlite3.Error):
                if not self._has_company():
                    continue
                seen = None
                with closing(sqlite3.connect(uri, uri=True, timeout=0)) as connection:
                    while self._has_company():
                        if seen != (seen := connection.execute("PRAGMA data_version").fetchone()):
                            listener(None)
                        await asyncio.sleep(_LOOK_SECONDS)
                listener(None)

    def _has_company(self) -> bool:
        return any(path.name != self.me for path in self.folder.iterdir())

    def hold_lock(self) -> None:
        """Take this process's lock, anew if it was deleted with the store."""
        if not (self.folder / self.me).exists():
            self._lock.release()
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()

    async def leave(self) -> None:
        self.want_news(False)
        self._lock.release()
        (self.folder / self.me).unlink(missing_ok=True)

    def is_dead(self, connection: sa.Connection, owner: str) -> bool:
        path = self.folder / Path(owner).name
        try:
            with FileLock(path, timeout=0):
                pass
        except Timeout:
            return False
        path.unlink(missing_ok=True)
        return True

    def announce(self, connection: sa.Connection, reply_ids: Sequence[str]) -> None:
        return


class PostgresPeers(Peers):
    """Replicas on PostgreSQL. One connection holds this one's advisory lock and listens."""

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__()
        _, self._address = engine.dialect.create_connect_args(engine.url)
        self._task: asyncio.Task[None] | None = None
        # From when a free lock means something. Never, while this replica is out of touch itself.
        self._judge_from = inf
        # By owner: when its lock was first and last seen free.
        self._absent: dict[str, tuple[float, float]] = {}

    async def join(self, listener: Listener) -> None:
        tried = asyncio.Event()
        self._task = asyncio.create_task(self._listen(listener, tried))
        await tried.wait()

    async def leave(self) -> None:
        if self._task:
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self._task

    async def _listen(self, listener: Listener, tried: asyncio.Event) -> None:
        import psycopg  # an optional extra

        lost = False
        while True:
            try:
                link = await psycopg.AsyncConnection.connect(**self._address, autocommit=True)
                async with link:
                    await link.execute(_WATCH_THIS_SESSION)
                    # Shared, because the server may not have noticed that the last session ended.
                    await link.execute("SELECT pg_advisory_lock_shared(%s)", [int(self.me)])
                    await link.execute(f"LISTEN {_CHANNEL}")
                    self._judge_from = time.monotonic() + (_REJOIN_SECONDS if lost else 0)
                    if lost:
                        log.warning("In touch with the other replicas again.")
                    lost = False
                    tried.set()
                    listener(None)
                    async for notice in link.notifies():
                        sender, _, reply_ids = notice.payload.partition(" ")
                        if sender != self.me:
                            listener(reply_ids.split())
            except Exception as error:  # if this task ended, the others would take us for dead
                if not lost:
                    log.warning("Lost touch with the other replicas: %s", cause(error))
                lost, self._judge_from = True, inf
                tried.set()
            await asyncio.sleep(_RECONNECT_SECONDS)

    def is_dead(self, connection: sa.Connection, owner: str) -> bool:
        now = time.monotonic()
        absent = {o: seen for o, seen in self._absent.items() if now - seen[1] < _STALE_SECONDS}
        since, _ = absent.pop(owner, (now, now))
        if now >= self._judge_from and not connection.scalar(_IS_LOCKED, {"owner": int(owner)}):
            absent[owner] = since, now
        self._absent = absent
        return owner in absent and now - since >= _ABSENT_SECONDS

    def announce(self, connection: sa.Connection, reply_ids: Sequence[str]) -> None:
        for at in range(0, len(reply_ids), _IDS_PER_NOTICE):
            payload = " ".join([self.me, *reply_ids[at : at + _IDS_PER_NOTICE]])
            connection.execute(sa.select(sa.func.pg_notify(_CHANNEL, payload)))
