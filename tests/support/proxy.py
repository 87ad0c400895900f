"""The proxy on a real socket: inside the test's event loop, or as a process of its own."""

import asyncio
import os
import re
import sys
from contextlib import asynccontextmanager, suppress

import httpx
import msgspec

from tests.support.wire import Stream, user
from toolcards.config.keys import read_keys
from toolcards.config.model import Config
from toolcards.process.admin_token import with_admin_token
from toolcards.process.serve import Stop, address_of, bind, serve

COMMAND = [sys.executable, "-m", "toolcards"]
# A test's proxy has this admin token unless it names another. With "", the proxy makes its own.
ADMIN_TOKEN = "Z-admin-token-of-the-tests"
_ADMIN = {"TOOLCARDS_ADMIN_TOKEN": ADMIN_TOKEN}


def clean_environ(**more):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("TOOLCARDS_")}
    return {**inherited, **_ADMIN, **more}


def _as_admin(request):
    has_key = "authorization" in request.headers or "x-api-key" in request.headers
    if request.url.path.startswith("/api/") and not has_key:
        request.headers["authorization"] = f"Bearer {ADMIN_TOKEN}"
    return request


async def until(condition, seconds=20):
    """Wait for something that is bound to happen, and return it. The limit only ends a failure."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.005)


class Client:
    """It sends ADMIN_TOKEN to /api, unless a request has a key of its own or `auth=None`."""

    def __init__(self, url):
        self.url = url
        self.http = httpx.AsyncClient(
            base_url=url, timeout=60, trust_env=False, verify=False, auth=_as_admin
        )

    def request(self, messages="Hi", base="/v1", headers=None, **body):
        messages = [user(messages)] if isinstance(messages, str) else messages
        body = {"model": "m", "stream": True, "messages": messages, **body}
        path = f"{base}/chat/completions"
        return self.http.build_request("POST", path, json=body, headers=headers)

    async def post(self, *args, **kwargs):
        return await self.http.send(self.request(*args, **kwargs))

    async def chat(self, *args, **kwargs):
        response = await self.post(*args, **kwargs)
        assert response.status_code == 200, response.text
        return Stream(response.content)

    @asynccontextmanager
    async def open(self, *args, **kwargs):
        """A chat that is read piece by piece. Leaving the block drops the connection."""
        response = await self.http.send(self.request(*args, **kwargs), stream=True)
        live = Live(response)
        try:
            yield live
        finally:
            await live.pieces.aclose()
            await response.aclose()

    async def metric(self, name):
        """The value of one sample, such as `toolcards_cards_total{state="error"}`.

        The metric must exist. Labels that it has not counted yet give 0.
        """
        lines = (await self.http.get("/metrics")).text.splitlines()
        family, labelled, _ = name.partition("{")
        if labelled:
            family = re.sub("_(bucket|count|sum)$", "", family)
        sign = f"# TYPE {family} " if labelled else f"{name} "
        assert any(line.startswith(sign) for line in lines), f"There is no metric {name}."
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


class Live:
    def __init__(self, response):
        self.response = response
        self.pieces = response.aiter_bytes()
        self.raw = b""

    async def until(self, condition):
        while not condition(stream := Stream(self.raw[: self.raw.rfind(b"\n") + 1])):
            self.raw += await anext(self.pieces)
        return stream

    async def rest(self):
        async for piece in self.pieces:
            self.raw += piece
        return Stream(self.raw)


@asynccontextmanager
async def in_process(settings, environ=None):
    """`settings` has the config file's shape. The client's `stop()` does what SIGTERM does."""
    config = msgspec.convert(settings, Config)
    keys = with_admin_token(config, read_keys(config, {**_ADMIN, **(environ or {})}))
    listener, stop, ready = bind("127.0.0.1", settings.get("port", 0)), Stop(), asyncio.Event()
    client = Client(address_of(listener))
    client.store, client.stop = config.store, stop.ask
    client.serving = asyncio.create_task(serve(config, keys, listener, stop, ready.set))
    client.serving.add_done_callback(lambda _: ready.set())
    await ready.wait()
    try:
        async with client.http:
            yield client
    finally:
        stop.ask()
        stop.ask()
        await client.serving


@asynccontextmanager
async def as_process(*args, environ=None, prefix=()):
    """Runs `toolcards ARGS`. The client has the `process`, and its output so far as `log`."""
    process = await asyncio.create_subprocess_exec(
        *prefix,
        *COMMAND,
        *map(str, args),
        env=clean_environ(**(environ or {})),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    log = []

    async def follow():
        async for line in process.stdout:
            log.append(line.decode())

    def address():
        found = re.search(r"(?:Listening on|Open) +(http://127\.0\.0\.1:\d+)", "".join(log))
        assert found or not following.done(), "".join(log)
        return found

    following = asyncio.create_task(follow())
    try:
        client = Client((await until(address, 90))[1])
        client.process, client.log = process, log
        async with client.http:
            yield client
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        await following
