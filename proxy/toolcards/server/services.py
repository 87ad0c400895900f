"""What one running proxy has, and shares among its requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from toolcards.backends.routing import Backends, new_session
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.runs.runs import Runs
from toolcards.runs.slots import Slots
from toolcards.server.intake import Intake
from toolcards.server.retention import delete_old_continually
from toolcards.store.database import open_engine
from toolcards.store.store import Store
from toolcards.telemetry.metrics import Metrics


@dataclass(frozen=True)
class Services:
    config: Config
    backends: Backends
    store: Store
    slots: Slots
    metrics: Metrics
    runs: Runs
    intake: Intake = field(default_factory=Intake)


@asynccontextmanager
async def open_services(config: Config, keys: Keys) -> AsyncIterator[Services]:
    engine = await asyncio.to_thread(open_engine, config.store)
    async with (
        Store.open(
            engine,
            config.limits.store_queue,
            config.limits.store_queue_bytes,
        ) as store,
        new_session(config) as session,
    ):
        backends, metrics = Backends(config, keys, session), Metrics()
        runs = Runs(store, backends, metrics, config.limits)
        chores = [
            asyncio.create_task(runs.slots.run_clock()),
            asyncio.create_task(runs.sweep_continually()),
            asyncio.create_task(delete_old_continually(store, config)),
            asyncio.create_task(metrics.sample_continually(runs.slots, store.queue)),
        ]
        try:
            yield Services(config, backends, store, runs.slots, metrics, runs)
        finally:
            for chore in chores:
                chore.cancel()
            for backend in backends.all:
                await backend.close()
