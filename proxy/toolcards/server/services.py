"""What one running proxy has, and shares among its requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from toolcards.backends.routing import Backends, new_session
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.runs.recording import Activity
from toolcards.server.flights import Flights
from toolcards.store.database import open_engine
from toolcards.store.store import Store
from toolcards.telemetry.metrics import Metrics


@dataclass(frozen=True)
class Services:
    config: Config
    backends: Backends
    store: Store
    flights: Flights
    activity: Activity
    metrics: Metrics


@asynccontextmanager
async def open_services(config: Config, keys: Keys) -> AsyncIterator[Services]:
    engine = await asyncio.to_thread(open_engine, config.store)
    async with (
        Store.open(engine, config.limits.store_queue, config.retention_days) as store,
        new_session(config) as session,
    ):
        flights, metrics = Flights(config.limits), Metrics()
        clock = asyncio.create_task(flights.keep_time())
        sampling = asyncio.create_task(metrics.keep_sampling(flights, store.queue))
        backends = Backends(config, keys, session)
        try:
            yield Services(config, backends, store, flights, Activity(), metrics)
        finally:
            clock.cancel()
            sampling.cancel()
            for backend in backends.all:
                backend.pool.close()
