"""Scripting calls, filling a store, and reading the feed."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager, suppress

from tests.support.proxy import ADMIN_TOKEN
from toolcards.model.cards import ID_PREFIX, Card, call_text
from toolcards.store import writes
from toolcards.store.database import open_engine
from toolcards.store.rows import CardRow, ReplyRow

ADMIN = {"TOOLCARDS_ADMIN_TOKEN": "open-sesame"}


async def sign_in(context):
    keep = f"sessionStorage.setItem('toolcards-admin-token', '{ADMIN_TOKEN}')"
    await context.add_init_script(f"if (location.protocol === 'http:') {keep}")


def tool(name, arguments=None, result=None, status="success", call_id=None, **more):
    """A call as a backend writes it."""
    call = {"id": call_id or secrets.token_hex(4), "name": name, "args": arguments or {}}
    told = {} if result is None else {"result": result}
    return f"<tool>{json.dumps({**call, 'status': status, **told, **more})}</tool>"


def attached(name, url, media_type=""):
    return {"name": name, "media_type": media_type, "url": url}


def within(conversation):
    return {"x-conversation-id": conversation}


def card(name="add", arguments=None, result="3", state="success", index=0):
    return Card(
        id=ID_PREFIX + secrets.token_hex(12),
        tool_use_id=None,
        index=index,
        anchor=0,
        state=state,
        name=name,
        call=call_text(name, arguments or {}),
        input=arguments or {},
        result=result,
        dialect="json_tag",
    )


def seed(location, replies):
    """Stores finished replies, given as a conversation, a prompt, cards and perhaps a text."""
    reply_rows, card_rows = [], []
    for at, (conversation, prompt, cards, *text) in enumerate(replies, 1_700_000_000):
        reply_id = f"reply_{secrets.token_hex(12)}"
        known = {"conversation": conversation, "model": "m", "started_at": at}
        fixed = {"tenant": "", "user_id": "", "view": "cards", "state": "done"}
        reply_rows.append(
            ReplyRow(id=reply_id, prompt=prompt, text="".join(text), **known, **fixed)
        )
        card_rows += [CardRow(one, reply_id, **known) for one in cards]
    engine = open_engine(location)
    with engine.begin() as connection:
        writes.save(connection, reply_rows, card_rows)
    engine.dispose()


async def get(proxy, route, **query):
    response = await proxy.http.get(f"/api/{route}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


async def replies(proxy, conversation="c"):
    return (await get(proxy, "replies", conversation=conversation))["data"]


async def pages(proxy, route, **query):
    found = [await get(proxy, route, **query)]
    while found[-1]["next"]:
        found.append(await get(proxy, route, **query, cursor=found[-1]["next"]))
    return [page["data"] for page in found]


def words(node):
    """The text of a Markdown node, or of a reply's text with its blocks."""
    if isinstance(node, str):
        return node
    return "".join(map(words, node["blocks"] if isinstance(node, dict) else node[2:]))


async def say(page, message):
    await page.get_by_label("Message").fill(message)
    await page.keyboard.press("Enter")


class Feed:
    def __init__(self):
        self.events = []

    def of(self, kind):
        return [event for event in self.events if event["event"] == kind]

    @property
    def flow(self):
        """The latest reply as the page would show it: its texts and cards' states, and its own."""
        updates = self.of("reply")
        parts = {}
        for update in (one for one in updates if one["id"] == updates[-1]["id"]):
            parts.update(((int(slot), 0), words(text)) for slot, text in update["texts"].items())
            parts.update(((call["index"], 1), f"[{call['state']}]") for call in update["calls"])
        return updates and ([parts[key] for key in sorted(parts)], updates[-1]["state"])


@asynccontextmanager
async def watching(proxy, conversation=""):
    feed, opened = Feed(), asyncio.Event()

    async def read():
        query = {"conversation": conversation}
        async with proxy.http.stream("GET", "/api/feed", params=query) as response:
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    feed.events.append(json.loads(line[6:]))
                    if feed.of("changed"):
                        opened.set()

    feed.reading = asyncio.create_task(read())
    feed.reading.add_done_callback(lambda _: opened.set())
    await opened.wait()
    try:
        yield feed
    finally:
        feed.reading.cancel()
        with suppress(asyncio.CancelledError):
            await feed.reading
