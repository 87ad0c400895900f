"""Prometheus metrics. Every label takes its values from a fixed set or from the config.

Workers keep their values in files, in a folder that their supervisor names, and whichever of them
is scraped adds all the files up.
"""

import asyncio
import os
from collections.abc import Sized

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from toolcards.store.queue import WriteQueue

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_DURATIONS = (0.01, 0.05, 0.25, 1, 2.5, 10, 30, 60, 300, 900)
_SAMPLE_SECONDS = 0.5


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        self._shared = FOLDER_VARIABLE in os.environ
        if self._shared:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"toolcards_{name}", about, labels, registry=registry)

        def gauge(name: str, about: str) -> Gauge:
            return Gauge(f"toolcards_{name}", about, registry=registry, multiprocess_mode="livesum")

        self._open_streams = gauge("streams_open", "Requests to upstreams that are under way.")
        self.streams = counter("streams", "Chat requests that have ended.", "view", "outcome")
        self.cards = counter("cards", "Cards, by the state that their reply left them in.", "state")
        self.tool_duration = Histogram(
            "toolcards_tool_duration_seconds",
            "Time from a call's start to its result.",
            ["state"],
            buckets=_DURATIONS,
            registry=registry,
        )
        self.upstream_errors = counter(
            "upstream_errors", "Replies that an upstream failed to give.", "upstream", "kind"
        )
        self.history_repairs = counter("history_repairs", "Changes made to histories.", "kind")
        self.malformed = counter(
            "malformed_markup",
            "Pieces of markup that broke their rules and stayed text.",
            "dialect",
        )
        self.connections_dropped = counter(
            "connections_dropped", "Clients' connections that the proxy closed.", "reason"
        )
        self._store_queue = gauge("store_queue", "Writes that wait for the store.")
        self._store_dropped = counter("store_dropped", "Writes that the store will never get.")
        self._dropped = 0

    def sample(self, streams: Sized, queue: WriteQueue) -> None:
        """Read the levels when they are wanted, so that no request pays for keeping them."""
        self._open_streams.set(len(streams))
        self._store_queue.set(len(queue))
        self._store_dropped.inc(queue.dropped - self._dropped)
        self._dropped = queue.dropped

    async def sample_continually(self, streams: Sized, queue: WriteQueue) -> None:
        """A worker's levels have to be fresh when another worker is scraped."""
        while self._shared:
            self.sample(streams, queue)
            await asyncio.sleep(_SAMPLE_SECONDS)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
