"""Every test agent's tools: as functions, or as `./tool NAME [ARGUMENT]` in a shell.

Each run adds a line to `ran.log` in the working folder, so that a test can count the runs.
"""

import asyncio
import sys
import uuid
from pathlib import Path


def note(line):
    with Path("ran.log").open("a") as log:
        print(line, file=log)


async def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    note(f"get_weather {city}")
    if city == "Atlantis":
        raise LookupError("unknown city: Atlantis")
    return f"{city}: 4 C, rain"


async def wait() -> str:
    """Wait until released."""
    flag = Path(f"{uuid.uuid4().hex}.waiting")
    flag.touch()
    note("wait")
    print("waiting", flush=True)
    async with asyncio.timeout(300):
        while flag.exists():
            await asyncio.sleep(0.05)
    return "released"


async def send(to: str) -> str:
    """Send the report to somebody."""
    note(f"send {to}")
    return f"sent to {to}"


if __name__ == "__main__":
    tool = {"get_weather": get_weather, "wait": wait, "send": send}[sys.argv[1]]
    try:
        print(asyncio.run(tool(*sys.argv[2:])))
    except LookupError as error:
        print(error, file=sys.stderr)
        sys.exit(3)
