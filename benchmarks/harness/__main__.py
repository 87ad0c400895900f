"""Measure Toolcards beside other proxies. Tables go to stdout, and progress to stderr."""

import argparse
import asyncio
import gc
import os
import platform
import resource
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import fields
from pathlib import Path

import psutil
import uvloop

from benchmarks.harness import (
    agent,
    apis,
    history,
    loss,
    memory,
    requests,
    scanner,
    shapes,
    soak,
    stalls,
    streams,
    views,
    writes,
)
from benchmarks.harness.options import PEERS, TOOLCARDS, Options
from benchmarks.harness.proxies import toolcards_version
from benchmarks.harness.report import FaultError, progress
from benchmarks.harness.rig import Rig

SECTIONS = {
    "chunks": streams.chunks,
    "few": streams.few,
    "requests": requests.requests,
    "memory": memory.memory,
    "agent": agent.agent,
    "stalls": stalls.stalls,
    "waiting": memory.waiting,
    "writes": writes.writes,
    "views": views.views,
    "apis": apis.apis,
    "messages": apis.messages,
    "loss": loss.loss,
    "scanner": scanner.scanner,
    "history": history.history,
    "shapes": shapes.shapes,
    "soak": soak.soak,
}


def _positive(kind: type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError("must be above zero")
        return value

    return number


def _checkout(text: str) -> Path:
    if not ((path := Path(text).resolve()) / ".venv/bin/toolcards").exists():
        raise argparse.ArgumentTypeError(f"run scripts/setup in a checkout at {path} first")
    return path


def _arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--peers", default=",".join(PEERS), help="%(default)s, or fewer, or none")
    parser.add_argument(
        "--baseline", type=_checkout, metavar="PATH", help="another checkout, to run as a peer"
    )
    parser.add_argument("--no-pin", dest="pin", action="store_false", help="pin nothing to a core")
    for flag in fields(Options):
        if flag.metadata:
            parser.add_argument(
                f"--{flag.name.replace('_', '-')}",
                type=_positive(type(flag.default)),  # type: ignore[arg-type]
                default=flag.default,
                metavar="N",
                help=f"{flag.metadata['help']} (default: %(default)s)",
            )
    given = vars(parser.parse_args())
    sections, peers = given.pop("sections") or list(SECTIONS), tuple(given.pop("peers").split(","))
    for names, known in ((sections, tuple(SECTIONS)), (peers, (*PEERS, "none"))):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    return sections, Options(peers=peers, **given)


def _machine() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    virtual = ", virtual" if any(" hypervisor" in line for line in lines) else ""
    return {
        "CPU": f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} cores{virtual}",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "System": f"Linux {platform.release()}, Python {platform.python_version()}",
        "CPU in use before the run": f"{psutil.cpu_percent(0.5):.0f}%",
        TOOLCARDS: toolcards_version(),
    }


async def _run(sections: list[str], options: Options) -> None:
    machine, main = _machine(), asyncio.current_task()
    assert main
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, main.cancel)
    async with AsyncExitStack() as exits:
        rig = Rig(options, exits)
        rig.findings.versions.update(machine)
        exits.callback((await rig.backend.listen()).close)
        exits.callback(rig.findings.print)
        gc.freeze()
        for name in sections:
            progress(f"== {name}")
            started = time.monotonic()
            await SECTIONS[name](rig)
            progress(f"== {name} took {time.monotonic() - started:.0f} s")


def main() -> None:
    sections, options = _arguments()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if {"memory", "soak"} & set(sections) and most < 2 * options.idle_streams + 500:
        sys.exit(f"A limit of {most} open files is too low. Raise it, or lower --idle-streams.")
    if "loss" in sections and most < 2 * options.ending_streams + 500:
        sys.exit(f"A limit of {most} open files is too low. Raise it, or lower --ending-streams.")
    problem = None
    try:
        uvloop.run(_run(sections, options))
    except* FaultError as faults:
        problem = f"FAULT: {faults.exceptions[0]}"
    except* (KeyboardInterrupt, asyncio.CancelledError):
        problem = "Stopped."
    sys.exit(problem)


main()
