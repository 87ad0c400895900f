"""Time the viewer's requests on a store of 200,000 calls.

    python benchmarks/viewer_pages.py [--calls N] [--store URL_OF_AN_EMPTY_POSTGRESQL_DATABASE]

Each reply has 5 calls and each conversation 4 replies, but the oldest tenth of the calls share one
conversation. There are 20 tools, 1 call in 47 failed, and a result has about 300 characters.
The turns are those of 50 users on 3 models in the last 30 days, and 1 call in 1,000 is a grant.

The requests take turns, round after round, so that a burst of other work spoils few runs of each.
A fruitless search ends at a deadline, so its figure is the most rows that one request covered.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import sqlalchemy as sa

from toolcards.store.database import open_engine
from toolcards.store.writes import DAY

ROUNDS = 30
_NUMBERS = "WITH RECURSIVE t(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM t WHERE n + 1 < :count)"
_REPLIES = f"""
    INSERT INTO toolcards_replies (id, scope, user_id, conversation, model, view, prompt, text,
        context, shown, fingerprint, digest, state, started_at, user_key) {_NUMBERS}
    SELECT 'reply_' || n, '', '', 'chat_' || CASE WHEN n * 10 < :count THEN 0 ELSE n / 4 END,
        'model' || (n % 3), 'cards', 'Question ' || n, :text, '', '', '', '', 'done',
        1700000000 + n, 'user' || (n / 4 % 50)
    FROM t"""
_CARDS = f"""
    INSERT INTO toolcards_cards (id, reply_id, conversation, model, position, anchor, state, name,
        call_text, input, result, dialect, started_at, user_key, answer, approval) {_NUMBERS}
    SELECT 'call_tc_00000000000000' || (1000000000 + n), 'reply_' || (n / 5),
        'chat_' || CASE WHEN n * 10 < :count THEN 0 ELSE n / 20 END, 'model' || (n / 5 % 3), n % 5,
        n % 5 * 50, CASE WHEN n % 47 = 0 THEN 'error' ELSE 'success' END, 'tool' || (n % 20),
        'tool(n=' || n || ')', '{{"n": ' || n || '}}', :text || n, 'mindroom', 1700000000 + n / 5,
        'user' || (n / 20 % 50), CASE WHEN n % 1000 = 0 THEN 'always' END,
        CASE WHEN n % 1000 = 0 THEN 'allowed' END
    FROM t"""
_USAGE = f"""
    INSERT INTO toolcards_usage {_NUMBERS}
    SELECT :today - 29 + n * 30 / :count, 'user' || (n / 4 % 50), 'model' || (n % 3), 'reply_' || n,
        'Name ' || (n / 4 % 50), 1, 5, 9000, 400, 0
    FROM t"""


def fill(location: str, calls: int) -> None:
    engine = open_engine(location)
    text = "The quick brown fox jumps over the lazy dog.\n" * 7
    with engine.begin() as connection:
        if connection.scalar(sa.text("SELECT count(*) FROM toolcards_replies")):
            sys.exit("The store must be empty.")
        connection.execute(sa.text(_REPLIES), {"count": calls // 5, "text": text})
        connection.execute(sa.text(_CARDS), {"count": calls, "text": text})
        connection.execute(sa.text(_USAGE), {"count": calls // 5, "today": int(time.time() // DAY)})
        if engine.dialect.name == "postgresql":  # as autovacuum would have by now
            connection.execute(sa.text("ANALYZE"))
    engine.dispose()


@contextmanager
def serving(location: str) -> Iterator[str]:
    command = [sys.executable, "-m", "toolcards", "demo", "--port", "0", "--store", location]
    environ = {k: v for k, v in os.environ.items() if not k.startswith("TOOLCARDS_")}
    environ["TOOLCARDS_LOG_LEVEL"] = "error"
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield next(
                found[0] for line in process.stdout if (found := re.search(r"http\S+", line))
            )
        finally:
            process.terminate()


def measure(address: str, calls: int) -> None:
    routes = {
        "Newest 50 cards": "cards",
        "50 cards, halfway down": f"cards?cursor={calls // 2}",
        "Cards by tool and state": "cards?tool=tool7&state=error",
        "Cards by text, all match": "cards?text=FOX",
        "Cards by text, none match": "cards?text=unicorn",
        "Cards by title, 1 in 20 match": "cards?text=tool7 (n:",
        "Cards of the largest conversation": "cards?conversation=chat_0",
        "30 conversations": "conversations?limit=30",
        "Conversations by text, none match": "conversations?limit=30&text=unicorn",
        "Opening the largest conversation": "replies?conversation=chat_0",
        "Cards of one user": "cards?user=user7",
        "Conversations of one user": "conversations?limit=30&user=user7",
        "Tool, model and user names": "names",
        "Usage of 30 days": "usage",
        "What is live": "now",
    }
    times: dict[str, list[float]] = {name: [] for name in routes}
    scanned = dict.fromkeys(routes, 0)
    with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
        for name, route in [*routes.items()] * ROUNDS:
            began = time.perf_counter()
            page = client.get(f"api/{route}").raise_for_status().json()
            times[name].append((time.perf_counter() - began) * 1000)
            fruitless = "none match" in name
            items = len(page.get("data") or page.get("tool") or page.get("grants") or ())
            assert bool(items) != fruitless, f"{name}: {items} items"
            if fruitless:
                rows = calls if route.startswith("cards") else calls // 5
                scanned[name] = max(scanned[name], rows + 1 - int(page["next"] or 1))
    print(f"{'Request':36}{'best':>9}{'median':>9}{'scanned':>9}")
    for name, taken in times.items():
        figures = f"{min(taken):6.0f} ms{statistics.median(taken):6.0f} ms"
        print(f"{name:36}{figures}{scanned[name] or '':>9}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=200_000)
    parser.add_argument("--store", help="default: a temporary SQLite file")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        location = given.store or f"{folder}/store.db"
        began = time.monotonic()
        fill(location, given.calls)
        print(f"Stored {given.calls:,} calls in {time.monotonic() - began:.0f} s.")
        with serving(location) as address:
            measure(address, given.calls)


if __name__ == "__main__":
    main()
