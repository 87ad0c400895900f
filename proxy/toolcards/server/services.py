"""What one running proxy has, and shares among its requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from toolcards.backends.routing import Backends, new_session
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.runs.activity import Activity
from toolcards.runs.approvals import Approvals
from toolcards.runs.runtime import Runtime
from toolcards.runs.streams import Streams
from toolcards.server.intake import Intake
from toolcards.store.database import open_engine
from toolcards.store.store import Store
from toolcards.telemetry.metrics import Metrics


@dataclass(frozen=True)
class Services:
    config: Config
    backends: Backends
    store: Store
    streams: Streams
    metrics: Metrics
    runtime: Runtime
    intake: Intake = field(default_factory=Intake)


@asynccontextmanager
async def open_services(config: Config, keys: Keys) -> AsyncIterator[Services]:
    engine = await asyncio.to_thread(open_engine, config.store)
    async with (
        Store.open(
            engine,
            config.limits.store_queue,
            config.retention_days,
            config.limits.store_queue_bytes,
        ) as store,
        new_session(config) as session,
    ):
        streams, metrics = Streams(config.limits), Metrics()
        clock = asyncio.create_task(streams.run_clock())
        sampling = asyncio.create_task(metrics.sample_continually(streams, store.queue))
        backends = Backends(config, keys, session)
        approvals = Approvals(store, config.limits.approval_seconds)
        runtime = Runtime(store, metrics, {}, Activity(), config.limits, streams, approvals)
        try:
            yield Services(config, backends, store, streams, metrics, runtime)
        finally:
            await approvals.close()
            clock.cancel()
            sampling.cancel()
            for backend in backends.all:
                await backend.close()
