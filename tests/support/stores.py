"""Empty stores of both kinds."""

import os
import secrets
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from toolcards.store.database import open_engine


@contextmanager
def postgres_database():
    """A new database on the server that TEST_POSTGRES_URL names."""
    import psycopg

    server = os.environ.get("TEST_POSTGRES_URL") or pytest.fail("TEST_POSTGRES_URL is not set")
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        yield sa.make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def rows(location, table):
    """A table's rows in order, read as another process would."""
    engine = open_engine(location, create=False)
    try:
        with engine.connect() as connection:
            return [
                row._asdict()
                for row in connection.execute(table.select().order_by(*table.primary_key))
            ]
    finally:
        engine.dispose()


def sql(location, statement):
    engine = open_engine(location, create=False)
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql(statement)
    finally:
        engine.dispose()
