"""Plays each recording in a folder, directly and through every view, and prints what differs."""

import argparse
import asyncio
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.differential import recordings, responses
from benchmarks.differential.compare import OWN_VIEW, losses
from tests.fidelity.views import WAYS, Clients, Reading, Way, request_for
from tests.support import wire
from tests.support.backend import Backend, Head, saying
from tests.support.proxy import in_process
from toolcards.protocols.registry import APIS


async def check_reply(reply, backend, direct, proxied):
    """What was lost in each way of asking."""
    stream = reply.events is not None
    script = [Head() if stream else Head(200, "application/json"), reply.body]
    backend.responder = lambda seen: script
    if reply.api == "responses":
        wanted = await responses.read(backend.url, stream=stream)
    else:
        try:
            wanted = await direct.ask(Way(OWN_VIEW[reply.api], stream))
        except ValueError as error:  # the SDK finds the reply broken, and so must each view
            wanted = Reading(error=str(error))
    tools = {name for name, _ in wanted.calls}
    lost = {w: losses(wanted, await _read(proxied, w, tools), w, reply.api) for w in WAYS}
    helper = Way("responses", True)
    if reply.api == "responses" and stream and lost[helper]:
        errors = [(await _read(one, helper, tools)).error for one in (direct, proxied)]
        if all(str(error).startswith("RuntimeError") for error in errors):
            lost[helper] = []  # the SDK's stream helper refuses the upstream's own items
    return lost


async def _read(proxied, way, tools):
    try:
        return await proxied.ask(way, tools=tools)
    except (RuntimeError, AssertionError, LookupError) as error:  # a stream helper gave up
        return Reading(error=repr(error))


async def check_request(request, backend, direct, proxied):
    """The fields that differ between what the SDK sends and what the upstream gets."""
    script = saying("OK") if request.api == "openai" else wire.anthropic_reply()
    backend.responder = lambda seen: script
    way = Way(OWN_VIEW[request.api], True)
    (path, _), bodies = request_for(way, []), []
    for clients in (direct, proxied):
        backend.requests.clear()
        await clients.send(way, path, {**request.body, "stream": True})
        bodies.append(backend.requests[-1].body if backend.requests else {})
    sent, got = bodies
    return {way: [(k, sent.get(k), got.get(k)) for k in sent | got if sent.get(k) != got.get(k)]}


async def check_all(api, found, store):
    """Each recording, with what was lost."""
    async with Backend() as backend, Clients(backend.url) as direct:
        settings = {"upstreams": [{"name": api, "url": backend.url, "api": api}], "store": store}
        async with in_process(settings) as proxy, Clients(proxy.url) as proxied:
            for one in found:
                check = check_reply if isinstance(one, recordings.Reply) else check_request
                yield one, await check(one, backend, direct, proxied)


def print_losses(name, by_way):
    alike = defaultdict(list)
    for way, lost in by_way.items():
        for what, direct, seen in lost:
            alike[f"{what}: {direct!r:.200} became {seen!r:.200}"].append(way)
    for loss, ways in alike.items():
        print(f"{name}\n  {loss}\n  in {', '.join(map(repr, ways))}")


async def main(folder, only):
    found, skipped = recordings.load(folder)
    counts = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as scratch:
        for api in sorted({one.api for one in found} & APIS.keys()):
            chosen = [one for one in found if one.api == api and only in one.name]
            async for one, by_way in check_all(api, chosen, f"{scratch}/{api}.db"):
                print_losses(one.name, by_way)
                row = counts[api, "replies" if isinstance(one, recordings.Reply) else "requests"]
                row.update(all=1, whole=not any(by_way.values()), readings=len(by_way))
                row.update(equal=sum(not lost for lost in by_way.values()))
    print("\n| API | Recordings | With no difference | Readings | Equal |\n|---|---|---|---|---|")
    for (api, kind), row in counts.items():
        print(f"| `{api}` | {row['all']} {kind} | {row['whole']:d} ", end="")
        print(f"| {row['readings']} | {row['equal']} |")
    print(f"\n{skipped} files are in none of these APIs.")
    return 0 if counts and all(row["whole"] == row["all"] for row in counts.values()) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.differential", description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for " + ", ".join(recordings.SUFFIXES))
    parser.add_argument("--only", default="", help="a part of the paths to check")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    warnings.filterwarnings("ignore", module="pydantic")  # about items that the SDK does not know
    sys.exit(asyncio.run(main(arguments.folder, arguments.only)))
