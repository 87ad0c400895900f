import os
import sys
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.backend import Backend
from tests.support.proxy import in_process
from tests.support.stores import postgres_database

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
async def backend():
    async with Backend() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def any_store(request, tmp_path):
    """The location of an empty store, of each kind in turn."""
    if request.param == "sqlite":
        yield str(tmp_path / "any.db")
    else:
        with postgres_database() as url:
            yield url


@pytest.fixture
async def launch(backend, tmp_path):
    """Starts a proxy in front of `backend`. `upstream` and `settings` are as in the config file."""
    async with AsyncExitStack() as stack:

        async def start(upstream=None, environ=None, **settings):
            upstreams = [{"name": "test", "url": backend.url, **(upstream or {})}]
            settings = {"upstreams": upstreams, "store": str(tmp_path / "store.db"), **settings}
            return await stack.enter_async_context(in_process(settings, environ))

        yield start


@pytest.fixture
async def proxy(launch):
    return await launch()
