"""`/healthz`, `/readyz` and `/metrics`."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from toolcards.server.http import Http
from toolcards.server.services import Services


async def healthz(services: Services, http: Http) -> None:
    await http.respond_json(200, {"status": "ok"})


async def readyz(services: Services, http: Http) -> None:
    store = services.store
    status = "draining" if services.slots.draining else "degraded" if store.problem else "ok"
    # Anyone may ask, and the database's own words name its host and user. They are in the log.
    state = (
        "failing" if store.problem else "replaced" if store.file and store.file.replaced else "ok"
    )
    body = {"status": status, "store": state, "queued_writes": len(store.queue)}
    await http.respond_json(200 if status == "ok" else 503, body)


async def metrics(services: Services, http: Http) -> None:
    services.metrics.sample(services.slots, services.store.queue)
    body = services.metrics.exposition()
    await http.respond(200, body, {"content-type": CONTENT_TYPE_PLAIN_0_0_4})
