"""`toolcards serve`."""

import logging
import os
from typing import Annotated

from typer import Option

from toolcards.cli import options
from toolcards.cli.token import offer_sign_in
from toolcards.config.keys import read_keys
from toolcards.process.admin_token import with_admin_token
from toolcards.store.database import label

Workers = Annotated[
    int | None,
    Option(metavar="N", help="Processes on the port. Several need PostgreSQL.", show_default="1"),
]


def serve(
    upstream: options.Upstream = None,
    agent: options.Agent = None,
    cwd: options.Cwd = None,
    in_place: options.InPlace = False,
    no_sandbox: options.NoSandbox = False,
    api: options.Api = None,
    history: options.History = None,
    host: options.Host = None,
    port: options.Port = None,
    store: options.Store = None,
    config: options.ConfigFile = None,
    workers: Workers = None,
    log_format: Annotated[str | None, Option(metavar="text|json", help="How to log.")] = None,
) -> None:
    """Run the proxy in front of a backend."""
    from toolcards.backends.acp.folders import check_agents
    from toolcards.process import serve as server  # slow to import, and most commands do without
    from toolcards.process.workers import check_workers, supervise

    settings = options.settings_with_upstream(
        config,
        upstream=upstream,
        agent=agent,
        cwd=cwd,
        api=api,
        history=history,
        host=host,
        port=port,
        store=store,
        workers=workers,
        log_format=log_format,
        **options.of_agent(in_place, no_sandbox),
    )
    keys = read_keys(settings, os.environ)
    check_workers(settings)
    check_agents(settings)
    keys = with_admin_token(settings, keys)
    server.start_logging(settings, keys)
    listener = server.bind(settings.host, settings.port)

    def ready() -> None:
        logging.getLogger("toolcards").info(
            "Listening on %s. Upstreams: %s. Store: %s",
            server.address_of(listener),
            ", ".join(upstream.name for upstream in settings.upstreams),
            label(settings.store),
        )
        offer_sign_in(server.address_of(listener), settings, keys)

    async def main() -> None:
        stop = server.Stop.on_signals()
        if settings.workers > 1:
            await supervise(settings, listener, stop, ready)
        else:
            await server.serve(settings, keys, listener, stop, ready)

    server.run(main())
