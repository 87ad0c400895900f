import gc
import os
import shutil
import sys
from contextlib import AsyncExitStack, chdir
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

from tests.support.backend import Backend
from tests.support.proxy import clean_environ, in_process
from tests.support.stores import postgres_database
from toolcards.cli import main
from toolcards.store.database import open_engine

# Container images often turn bytecode off. Every process would then compile for seconds.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def run(capfd, tmp_path):
    """Runs a command in this process, and gives its exit status, output and errors."""

    def run(*args, environ=None):
        capfd.readouterr()
        with (
            patch.dict(os.environ, clean_environ(**(environ or {})), clear=True),
            patch.object(sys, "argv", ["toolcards", *map(str, args)]),
            chdir(tmp_path),
            pytest.raises(SystemExit) as exited,
        ):
            main()
        sys.stdout.flush()
        return (exited.value.code or 0, *capfd.readouterr())

    return run


@pytest.fixture
async def backend():
    async with Backend() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def any_store(request, tmp_path, migrated_store):
    """The location of an empty store, of each kind in turn."""
    if request.param == "sqlite":
        yield str(shutil.copy(migrated_store, tmp_path / "any.db"))
    else:
        with postgres_database() as url:
            yield url


@pytest.fixture(scope="session")
def migrated_store(tmp_path_factory):
    """An empty store to copy, since the migrations take longer than most tests do."""
    path = tmp_path_factory.mktemp("migrated") / "store.db"
    open_engine(str(path)).dispose()
    return path


@pytest.fixture
async def launch(backend, tmp_path, migrated_store):
    """Starts a proxy in front of `backend`. `upstream` and `settings` are as in the config file."""
    async with AsyncExitStack() as stack:

        async def start(upstream=None, environ=None, **settings):
            upstreams = [{"name": "test", "url": backend.url, **(upstream or {})}]
            store = tmp_path / "store.db"
            if "store" not in settings and not store.exists():
                shutil.copy(migrated_store, store)
            settings = {"upstreams": upstreams, "store": str(store), **settings}
            return await stack.enter_async_context(in_process(settings, environ))

        yield start


@pytest.fixture
async def proxy(launch):
    return await launch()


def pytest_collection_finish():
    """The SDKs import millions of objects, which every full collection would walk again."""
    gc.freeze()
