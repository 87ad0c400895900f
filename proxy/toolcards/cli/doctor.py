"""`toolcards doctor`. It only looks: it sends no chat, and creates or changes no store."""

import asyncio
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolcards.cli import options
from toolcards.cli.connection import KEY_VARIABLE, proxy_url
from toolcards.cli.finding import Finding
from toolcards.cli.serve import Workers
from toolcards.cli.terminal import printable
from toolcards.config.keys import Keys, read_keys
from toolcards.config.model import Config, ConfigError, is_loopback
from toolcards.jsontext import load_object, string
from toolcards.model.caller import Caller
from toolcards.store import database
from toolcards.store.schema import VERSION

if TYPE_CHECKING:
    from aiohttp import ClientSession

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}
_PROBE_SECONDS = 3.0

_LibreChatFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also check this librechat.yaml.")
]


def doctor(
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
    librechat: _LibreChatFile = None,
) -> None:
    """Check the config, the store and the upstreams. It says how to fix what fails."""
    flags = {"upstream": upstream, "api": api, "history": history, "host": host, "port": port}
    try:
        settings = options.settings(
            config,
            store=store,
            workers=workers,
            agent=agent,
            cwd=cwd,
            **flags,
            **options.of_agent(in_place, no_sandbox),
        )
        findings = _examine(settings, librechat)
    except ConfigError as error:
        findings = iter([Finding("FAIL", "config", str(error))])
    failed = False
    for level, subject, text in findings:
        failed |= level == "FAIL"
        mark, line = typer.style(f"{level:<4}", _COLOURS[level]), printable(text).replace("\n", " ")
        typer.echo(f"{mark}  {subject:<8}  {line}")
    raise typer.Exit(int(failed))


def _examine(config: Config, librechat: Path | None) -> Iterator[Finding]:
    from toolcards.backends.acp.folders import check_agents
    from toolcards.process.workers import check_workers  # slow to import

    try:
        check_workers(config)
        check_agents(config)
        yield Finding("ok", "config", "The settings are valid.")
    except ConfigError as error:
        yield Finding("FAIL", "config", str(error))
    keys = None
    try:
        keys = read_keys(config, os.environ)
        yield from _exposure(config, keys)
    except ConfigError as error:
        yield Finding("FAIL", "keys", str(error))
    yield _store(config.store)
    findings, models = asyncio.run(_network(config, keys))
    yield from findings
    if librechat:
        yield from _librechat(librechat, models, keyed=bool(keys and keys.clients))


def _librechat(path: Path, models: list[str], *, keyed: bool) -> list[Finding]:
    from toolcards.clients.librechat import doctor as checks  # slow to import
    from toolcards.clients.librechat import yamlfile

    try:
        problems = list(checks.problems(yamlfile.read(path), models, keyed=keyed))
    except ConfigError as error:
        problems = [("FAIL", str(error))]
    findings = [Finding(level, "client", text) for level, text in problems]
    return findings or [Finding("ok", "client", f"{path} has what LibreChat needs for cards.")]


def _exposure(config: Config, keys: Keys) -> Iterator[Finding]:
    if is_loopback(config.host):
        return
    if not keys.clients:
        text = f"The proxy takes any caller. Set {config.client_keys_env}, unless the upstream does"
        yield Finding("warn", "keys", f"{text} the checking.")


def _store(location: str) -> Finding:
    try:
        version, name = database.peek(location), database.label(location)
    except database.StoreError as error:
        text = str(error).rstrip(".")
        if database.is_postgres(location) and text.startswith("Cannot open"):
            text += ". Check that the server runs, and the URL's host, database, user and password"
        return Finding("FAIL", "store", f"{text}.")
    if version is None:
        return Finding("ok", "store", f"{name} will be set up at the first start.")
    if version != VERSION:
        text = f"{name} has format {version}, and the next start upgrades it. Back it up first."
        return Finding("warn", "store", text)
    return Finding("ok", "store", f"{name} is up to date.")


async def _network(config: Config, keys: Keys | None) -> tuple[list[Finding], list[str]]:
    """Also returns the models that clients are offered, if every upstream gave its list."""
    from toolcards.backends.routing import Backends, new_backend, new_session
    from toolcards.cli.upstream_checks import examine

    async with new_session(config) as session:
        findings = [await _address(config, session)]
        if not config.upstreams:
            text = "None is set. Pass --upstream URL, or set TOOLCARDS_UPSTREAM or [[upstreams]]."
            return [*findings, Finding("FAIL", "upstream", text)], []
        if keys is None:
            text = "Not asked until the keys are mended."
            return [*findings, Finding("warn", "upstream", text)], []
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            text = f"{KEY_VARIABLE} holds a character that cannot be sent in a header."
            return [*findings, Finding("FAIL", "keys", text)], []
        backends, caller = Backends(config, keys, session), Caller.with_key(key)
        models, listings = await backends.models(caller)
        connect = partial(new_backend, config=config, keys=keys, client=session)
        for backend, listing in zip(backends.all, listings, strict=True):
            findings += await examine(backend, listing, caller, connect)
    complete = all(listing.models is not None for listing in listings)
    return findings, [string(model, "id") for model in models] if complete else []


async def _address(config: Config, session: "ClientSession") -> Finding:
    from aiohttp import ClientError, ClientTimeout

    from toolcards.process.serve import bind

    url = proxy_url(config, None)
    try:
        bind(config.host, config.port).close()
        return Finding("ok", "address", f"{config.host}:{config.port} is free.")
    except ConfigError as error:
        taken = Finding("FAIL", "address", str(error))
    if "in use" not in taken.text:
        return taken
    try:
        limit = ClientTimeout(_PROBE_SECONDS)
        async with session.get(f"{url}/readyz", timeout=limit, allow_redirects=False) as response:
            answer = load_object(await response.content.read(4096)) or {}
    except (ClientError, TimeoutError):
        return taken
    if "queued_writes" not in answer:
        return taken
    if (status := string(answer, "status")) != "ok":
        return Finding("warn", "address", f"Toolcards runs at {url} and is {status}. See its log.")
    return Finding("ok", "address", f"Toolcards runs at {url}.")
