"""Every test agent's tools: as functions, or as `./tool NAME [ARGUMENT]` in a shell.

Each run is reported to the port in the file `report.port`, where the scripted model counts it.
A sandbox shares no folder with the test.
"""

import asyncio
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path


def tell(route, text=""):
    with closing(HTTPConnection("127.0.0.1", int(Path("report.port").read_text()))) as server:
        server.request("POST", f"/tools/{route}", text.encode())
        return server.getresponse().read()


def note(line):
    return tell("ran", line)


async def get_weather(city: str) -> str:
    """Tell the weather in a city."""
    note(f"get_weather {city}")
    if city == "Atlantis":
        raise LookupError("unknown city: Atlantis")
    return f"{city}: 4 C, rain"


async def wait() -> str:
    """Wait until released."""
    releases = note("wait")
    print("waiting", flush=True)
    async with asyncio.timeout(300):
        while tell("releases") == releases:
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
