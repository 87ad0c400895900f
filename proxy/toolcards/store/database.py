"""Opening a store: finding it, checking that it is one, and bringing it up to date."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from platformdirs import user_data_path

from toolcards.store.schema import VERSION, VERSION_TABLE

_MIGRATION_LOCK = 0x746F6F6C63617264
_SMALLEST_DATABASE = 512
_BUSY_SECONDS = 1.0
_POSTGRES_LOCK_SECONDS = 2
_CHECKPOINT_SECONDS = 0.1
_MIGRATION_SECONDS = 30.0
_WAL_BYTES_KEPT = 8 * 1024 * 1024
# Room for every thread of a store, so that none has to connect anew while the proxy is busy.
_POOL_SIZE = 10
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "client_encoding": "utf8",
    "application_name": "toolcards",
}


class StoreError(Exception):
    """The store cannot be used. The message says why, and holds no password."""


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://", "postgresql+psycopg://"))


def sqlite_path(location: str) -> Path:
    if not location:
        return user_data_path("toolcards", appauthor=False) / "store.db"
    path = location.removeprefix("sqlite:///")
    if "://" in path:
        scheme = path.partition("://")[0]
        raise StoreError(f"A store is a file path or a postgresql:// URL, not a {scheme}:// URL.")
    return Path(path).expanduser().resolve()


def local_path(location: str, name: str) -> Path:
    """Where a file that goes with this store is kept: beside it, or in the user's data folder."""
    if is_postgres(location):
        return sqlite_path("").with_name(name)
    return Path(f"{sqlite_path(location)}-{name}")


def label(location: str) -> str:
    """The location as it may be shown."""
    if not is_postgres(location):
        return str(sqlite_path(location))
    url = _postgres_url(location).set(drivername="postgresql", query={})
    return url.render_as_string(hide_password=True)


def cause(error: BaseException) -> str:
    """The database's own words, without the statement and the values that were bound to it."""
    original = getattr(error, "orig", None) or error
    return str(original).strip().partition("\n")[0] or type(original).__name__


def is_locked(error: BaseException) -> bool:
    """Whether another connection has kept the SQLite file locked."""
    code: int = getattr(getattr(error, "orig", None), "sqlite_errorcode", 0)
    return code & 0xFF == sqlite3.SQLITE_BUSY


def restart_wal(engine: sa.Engine) -> None:
    """Let SQLite's log start over, which it does by itself only if writers and readers pause."""
    with engine.connect() as connection:
        # The first pass does the work beside the writers. The second holds them up, so it is brief.
        connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_CHECKPOINT_SECONDS * 1000:.0f}").all()
        try:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(RESTART)").all()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}").all()


def open_engine(location: str, *, create: bool = True) -> sa.Engine:
    engine = None
    try:
        postgres = is_postgres(location)
        engine = _postgres(location) if postgres else _sqlite(sqlite_path(location), create)
        _migrate(engine, label(location))
    except (sa.exc.SQLAlchemyError, sqlite3.Error, OSError, StoreError) as error:
        if engine:
            engine.dispose()
        if isinstance(error, StoreError):
            raise
        raise StoreError(f"Cannot open the store {label(location)}: {cause(error)}") from None
    return engine


def peek(location: str) -> str | None:
    """The store's format, or None if there is no store yet. Creates and changes nothing."""
    name = label(location)
    try:
        if is_postgres(location):
            return _peek_postgres(_postgres(location), name)
        return _peek_sqlite(sqlite_path(location))
    except (sa.exc.SQLAlchemyError, sqlite3.Error, OSError) as error:
        raise StoreError(f"Cannot open the store {name}: {cause(error)}") from None


def _peek_postgres(engine: sa.Engine, name: str) -> str | None:
    may_create = sa.text("SELECT has_schema_privilege(current_schema(), 'CREATE')")
    try:
        with engine.connect() as connection:
            _check_encoding(connection, name)
            if connection.scalar(sa.text("SHOW transaction_read_only")) == "on":
                raise StoreError(f"The database {name} is read-only. Name the primary server.")
            version = _version(connection, name)
            if version != VERSION and not connection.scalar(may_create):
                raise StoreError(
                    f"The user of {name} may not create tables. Make it the database's owner."
                )
            return version
    finally:
        engine.dispose()


def _peek_sqlite(path: Path) -> str | None:
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir():
        raise StoreError(f"{folder} is not a folder, so the store {path} cannot be made.")
    for needed in (folder, path):
        if needed.exists() and not os.access(needed, os.W_OK):
            raise StoreError(f"{needed} is not writable. Change its owner, or pass --store.")
    # Closing a writable connection would fold a crashed store's log into its file.
    return _check_file(path, mode="ro") if path.exists() else None


def _postgres_url(location: str) -> sa.URL:
    try:
        return sa.make_url(location)
    except (ValueError, sa.exc.ArgumentError):
        raise StoreError("The store's URL is not postgresql://user:pass@host:port/name.") from None


def _postgres(location: str) -> sa.Engine:
    url = _postgres_url(location)
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    try:
        engine = sa.create_engine(
            url, pool_size=_POOL_SIZE, pool_pre_ping=True, hide_parameters=True
        )
    except ImportError:
        raise StoreError(
            'A PostgreSQL store needs the extra: run pip install ".[postgres]" in the checkout.'
        ) from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # A locked table is then an error. Otherwise it would look like a slow commit.
        connection.execute(f"SET lock_timeout = '{_POSTGRES_LOCK_SECONDS}s'")
        connection.commit()

    return engine


def _sqlite(path: Path, create: bool) -> sa.Engine:
    if path.exists():
        _check_file(path)
    elif create:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    else:
        raise StoreError(f"There is no store at {path}. Pass --store if it is elsewhere.")
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": _BUSY_SECONDS},
        pool_size=_POOL_SIZE,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        # With a write-ahead log this survives a killed process. A power cut can cost the last
        # commits, and cannot damage the file.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")

    return engine


def _check_file(path: Path, mode: str = "rw") -> str | None:
    """The file's format. This looks without writing, so that a refused file stays as it was."""
    if path.is_dir():
        raise StoreError(f"The store {path} is a folder. Name a file, such as {path}/store.db.")
    # Even a read-only connection leaves files beside a WAL database, unless it is immutable.
    in_use = any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-journal"))
    uri = f"{path.as_uri()}?{f'mode={mode}' if in_use else 'immutable=1'}"
    foreign = 0 < path.stat().st_size < _SMALLEST_DATABASE  # SQLite takes one byte for empty
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_MIGRATION_SECONDS)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if VERSION_TABLE in tables:
                found = connection.execute(f"SELECT version_num FROM {VERSION_TABLE}").fetchone()
                version: str | None = found and found[0]
                _check_version(version, str(path))
                return version
            foreign = foreign or bool(tables)
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError:
        foreign = True
    if foreign:
        raise StoreError(f"{path} is not a Toolcards store, and was left as it is. Name another.")
    return None


def _check_encoding(connection: sa.Connection, name: str) -> None:
    encoding = connection.scalar(sa.text("SHOW server_encoding"))
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"The database {name} is in {encoding}, which cannot hold every reply. "
            "Create one with ENCODING 'UTF8'."
        )


def _check_version(version: str | None, name: str) -> None:
    if version and not (version.isdigit() and int(version) <= int(VERSION)):
        raise StoreError(
            f"The store {name} has format {version}, from a newer Toolcards. This one reads up to "
            f"{VERSION}. Upgrade Toolcards or name another store. Nothing was changed."
        )


def _version(connection: sa.Connection, name: str) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    _check_version(version, name)
    return version


def _migrate(engine: sa.Engine, name: str) -> None:
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            retry_while_locked(connection, "PRAGMA journal_mode = WAL")
        else:
            # Another replica's migration may hold the version's table.
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            _check_encoding(connection, name)
        if _version(connection, name) == VERSION:
            return
        connection.rollback()
        # Other processes may be starting too. One migrates, and the rest wait and find it done.
        if engine.dialect.name == "sqlite":
            retry_while_locked(connection, "BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        if _version(connection, name) != VERSION:
            from alembic import command, config  # slow to import, and seldom needed

            settings = config.Config(attributes={"connection": connection})
            folder = str(Path(__file__).with_name("migrations"))
            settings.set_main_option("script_location", folder.replace("%", "%%"))
            command.upgrade(settings, "head")
        connection.commit()


def retry_while_locked(connection: sa.Connection, statement: str) -> None:
    deadline = time.monotonic() + _MIGRATION_SECONDS
    while True:
        try:
            connection.exec_driver_sql(statement)
            return
        except sa.exc.OperationalError as error:
            if not is_locked(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
