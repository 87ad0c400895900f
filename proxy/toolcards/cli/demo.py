"""`toolcards demo`."""

import asyncio
import dataclasses
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from toolcards.cli import options
from toolcards.cli.token import offer_sign_in
from toolcards.config.keys import read_keys
from toolcards.config.model import is_loopback
from toolcards.process.admin_token import with_admin_token

_WELCOME = """
Toolcards is running, with a backend that replays recorded replies.

  Open    {address}/
  Or run  curl -N {address}/v1/chat/completions -H 'content-type: application/json' \\
            -d '{{"model": "parallel", "stream": true, "messages": [{{"role": "user", "content": "Go"}}]}}'

  Models  {models}
  Views   /v1, /markdown/v1, /tags/v1, /librechat/v1, /openwebui/v1

Press Ctrl+C to stop."""  # noqa: E501


def demo(port: options.Port = None, host: options.Host = None, store: options.Store = None) -> None:
    """Run the proxy and its viewer on recorded replies. No backend or key is needed."""
    from toolcards.demo import approval, backend  # slow to import, and most commands do without
    from toolcards.process import serve as server

    given = options.settings(None, host=host, port=port, store=store)
    keys = read_keys(replace(given, upstreams=()), os.environ)
    if is_loopback(given.host) and not (keys.admin or given.admin_token_file):
        keys = dataclasses.replace(keys, viewer_is_open=True)
    else:
        keys = with_admin_token(given, keys)
    server.start_logging(given, keys)
    listener, inner = server.bind(given.host, given.port), server.bind("127.0.0.1", 0)

    def ready() -> None:
        models = ", ".join((*backend.recordings(), approval.MODEL))
        print(_WELCOME.format(address=server.address_of(listener), models=models), flush=True)
        if keys.admin:
            offer_sign_in(server.address_of(listener), given, keys)

    async def main(scratch: str) -> None:
        settings = replace(
            given,
            upstreams=backend.upstreams(server.address_of(inner)),
            store=given.store or str(Path(scratch, "demo.db")),
            default_model=backend.DEFAULT_MODEL,
            task_model=backend.TASK_MODEL,
        )
        replayer = server.Server(backend.demo_backend())
        replaying = asyncio.create_task(replayer.serve([inner]))
        try:
            await server.serve(settings, keys, listener, server.Stop.on_signals(), ready)
        finally:
            replayer.stop()
            await replaying

    with TemporaryDirectory(prefix="toolcards-") as scratch:
        server.run(main(scratch))
