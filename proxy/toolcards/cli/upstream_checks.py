"""What `doctor` finds out about an upstream, without starting a turn."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from yarl import URL

from toolcards.backends.acp.backend import AgentBackend
from toolcards.backends.acp.child import AgentError
from toolcards.backends.acp.host import loopback_ports
from toolcards.backends.backend import Backend, Listing
from toolcards.backends.http import HttpBackend
from toolcards.cli.connection import KEY_VARIABLE
from toolcards.cli.finding import Finding, Level
from toolcards.jsontext import string
from toolcards.model.caller import Caller
from toolcards.presets import preset_of
from toolcards.protocols.api import HttpApi, Probe
from toolcards.protocols.registry import APIS
from toolcards.protocols.upstream import Upstream

_MODELS_SHOWN = 5


async def examine(
    backend: Backend, listing: Listing, caller: Caller, connect: Callable[[Upstream], Backend]
) -> list[Finding]:
    """`connect` makes a backend of other settings, with which they are tried."""
    if isinstance(backend, AgentBackend):
        return [await _agent(backend), *_asking(backend.settings), *await _ports(backend)]
    assert isinstance(backend, HttpBackend)
    upstream, probe = backend.settings, backend.api.probe
    if probe and not backend.api.dump_models_request():
        listing = await backend.ask(probe.request, caller)
        if _is_known(probe, listing):
            return [_found(upstream, "ok", f"is {probe.server}.")]
        own = _endpoint(upstream, probe, listing, bool(caller.key))
    else:
        own = _explain(upstream, listing, bool(caller.key))
    better = await _recognise(upstream, listing, caller, connect) if listing.status else None
    if not better:
        return [own]
    if listing.models is not None:
        return [own, _found(upstream, "warn", f"{better}, with which its cards hold more.")]
    if own.level == "FAIL":
        return [_found(upstream, "FAIL", f"{better}.")]
    return [own, _found(upstream, "warn", f"{better}.")]


async def _agent(backend: AgentBackend) -> Finding:
    upstream = backend.settings
    try:
        about = await backend.describe() or "an ACP agent"
    except AgentError as error:
        return Finding("FAIL", "upstream", str(error))
    where = upstream.cwd if upstream.in_place else f"copies of {upstream.cwd}"
    if upstream.sandbox:
        return _found(upstream, "ok", f"starts in a sandbox, is {about}, and works in {where}.")
    risk = "With no sandbox, all who can chat have the proxy's account."
    return _found(upstream, "warn", f"starts, is {about}, and works in {where}. {risk}")


async def _ports(backend: AgentBackend) -> list[Finding]:
    """No turn is started, so a model on loopback is known only by its address in the settings."""
    upstream, findings = backend.settings, []
    if not upstream.sandbox:
        return []
    for port in sorted(loopback_ports(backend.setup) - set(upstream.reach)):
        text = f"is set to use port {port} on loopback, which its sandbox lacks. Add it to `reach`."
        findings.append(_found(upstream, "warn" if upstream.model_upstream else "FAIL", text))
    for port in upstream.reach:
        try:
            (await asyncio.open_connection("localhost", port))[1].close()
        except OSError:
            text = f"has port {port} in `reach`, where nothing listens."
            findings.append(_found(upstream, "warn", text))
    for path in (path for path in upstream.share if not Path(path).exists()):
        findings.append(_found(upstream, "warn", f"has {path} in `share`, which does not exist."))
    return findings


def _asking(upstream: Upstream) -> list[Finding]:
    if preset_of(upstream.command) or upstream.permissions == "allow":
        return []
    text = "has no preset, so the agent decides when to ask. Make it ask in its own settings."
    return [_found(upstream, "warn", text)]


async def _recognise(
    upstream: Upstream, listing: Listing, caller: Caller, connect: Callable[[Upstream], Backend]
) -> str | None:
    """Which server it is, and the flags for it, if they are not those that it has."""
    for api in APIS.values():
        if not (isinstance(api, HttpApi) and (probe := api.probe)):
            continue
        if listing.models is not None and not (
            probe.listed and re.search(probe.listed, listing.body)
        ):
            continue
        given = URL(upstream.url)
        for url in dict.fromkeys((given, given.with_path(probe.usual_path, keep_query=True))):
            tried = connect(replace(upstream, api=api.name, url=str(url)))
            assert isinstance(tried, HttpBackend)
            if not _is_known(probe, await tried.ask(probe.request, caller)):
                continue
            # The query may hold a secret.
            flags = [f"--upstream {url.with_query(None)}"] * (url != given)
            flags += [f"--api {api.name}"] * (api.name != upstream.api)
            return f"is {probe.server}. Use {' '.join(flags)}" if flags else None
    return None


def _is_known(probe: Probe, answer: Listing) -> bool:
    return answer.status in probe.statuses and bool(re.search(probe.pattern, answer.body))


def _endpoint(upstream: Upstream, probe: Probe, answer: Listing, asked_with_key: bool) -> Finding:
    """For an upstream that has no list of models, and did not answer as its kind does."""
    status = answer.status
    if status in (404, 405):
        return _found(upstream, "FAIL", f"answered {status}. Its URL must be the agent's endpoint.")
    if status in (0, 401, 403) or 300 <= status < 400:
        return _explain(upstream, answer, asked_with_key)
    return _found(upstream, "warn", f"answers ({status}), but not as {probe.server} does.")


def _explain(upstream: Upstream, listing: Listing, asked_with_key: bool) -> Finding:
    """An error's body is not shown, since it may quote the key."""
    found, status = partial(_found, upstream), listing.status
    if listing.models:
        names = [string(model, "id") for model in listing.models]
        more = f" and {len(names) - _MODELS_SHOWN} more" if len(names) > _MODELS_SHOWN else ""
        return found("ok", f"lists {', '.join(names[:_MODELS_SHOWN])}{more}.")
    if listing.models is not None:
        return found("warn", "lists no models, so clients will offer none. Set some up there.")
    if not status:
        fix = "Start it, or check its URL. In a container, localhost is the container itself."
        return Finding("FAIL", "upstream", f"{listing.body.decode()} {fix}")
    if status in (401, 403):
        if upstream.key_env or asked_with_key:
            variable = upstream.key_env or KEY_VARIABLE
            return found("FAIL", f"refused the key in {variable} ({status}). Check it, and --api.")
        return found("warn", f"wants a key, which clients send. Set {KEY_VARIABLE} to try one.")
    if status in (404, 405) and upstream.models:
        return found("warn", "answers, but has no /models. Only its configured models are offered.")
    if 300 <= status < 400:
        return found("FAIL", f"redirects ({status}), which is not followed. Use the final URL.")
    if status == 429 or status >= 500:
        return found("FAIL", f"answered {status} for /models. See its own log, and try again.")
    return found("FAIL", f"gave no model list ({status}). Check its URL, which mostly ends in /v1.")


def _found(upstream: Upstream, level: Level, text: str) -> Finding:
    return Finding(level, "upstream", f"{upstream.name} {text}")
