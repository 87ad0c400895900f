"""Searching by a card's title, which the store does not hold."""

import re

import pytest

from tests.support.backend import Head
from tests.viewer.support import card, get, pages, seed
from toolcards.display.catalogue import TOOL_NAMES, find_tool
from toolcards.store import browse
from toolcards.store.browse import Filters
from toolcards.store.database import open_engine

STYLES = {"deploy": {"summary": "Shipping to {target}"}}


async def found(proxy, route, **query):
    return [one["id"] for page in await pages(proxy, route, **query) for one in page]


async def test_a_title_finds_its_card_and_its_conversation(launch, any_store):
    proxy = await launch(store=any_store, tools=STYLES)
    cards = {
        "read": card("Read", {"file_path": "billing/money.py"}),
        "edit": card("Edit", {"file_path": "billing/money.py"}, state="error"),
        "grep": card("Grep", {"pattern": "Größe", "path": "文档"}),
        "mcp": card("mcp__sky__getWeather", {"cityName": "Oslo"}),
        "styled": card("deploy", {"target": "staging"}),
    }
    seed(any_store, [(name, "", [one]) for name, one in cards.items()])
    cases = [
        ({"text": "Reading billing/money.py"}, ["read"]),
        ({"text": " reading  BILLING\t"}, ["read"]),
        ({"text": "money.py "}, ["edit", "read"]),
        ({"text": "ing billing/m"}, ["edit", "read"]),
        ({"text": "ing billing/m", "state": "error"}, ["edit"]),
        ({"text": "ing billing/m", "tool": "Read", "model": "m"}, ["read"]),
        ({"text": "Reading billing", "model": "other"}, []),
        ({"text": "Writing billing/money.py"}, []),
        ({"text": 'for "GRÖßE" in 文档'}, ["grep"]),
        ({"text": "sky: Get weather (city name: Oslo)"}, ["mcp"]),
        ({"text": "Shipping to staging"}, ["styled"]),
        ({"text": f" {cards['mcp'].id}\n"}, ["mcp"]),
        ({"text": " "}, [*reversed(cards)]),
    ]
    for query, names in cases:
        assert await found(proxy, "cards", **query, limit=1) == [cards[n].id for n in names], query
        assert await found(proxy, "conversations", **query) == names, query


async def test_a_template_may_join_its_wording_to_an_argument(launch):
    proxy = await launch(tools={"resize": {"summary": "Resizing to {width}px"}})
    seed(proxy.store, [("c", "", [one := card("resize", {"width": 640})])])
    assert await found(proxy, "cards", text="to 640px") == [one.id]


def test_every_title_in_the_catalogue_is_found_whole_and_by_each_word(any_store):
    """The database's first sifting must know all the wording that a title can have."""
    todos = [{"status": status} for status in ("pending", "in_progress", "completed")]
    noted = [
        {"offset": 3, "content": "a\nb", "edits": [1, 2], "todos": todos},
        {"offset": 3, "limit": 4, "replace_all": True},
    ]
    cards = [card("", {}), card("mcp__files__Read", {"path": "a", "offset": 2, "limit": 7})]
    cards += [card("_", {"a": 1.5, "b": True, "c": [{"d": None}], "e": 1})]
    for name in {find_tool(name): name for name in TOOL_NAMES}.values():
        keys = re.findall(r"\{(\w+)", " ".join(find_tool(name).templates))
        arguments = dict.fromkeys(keys, "some\nvalue" + "x" * 120)
        cards += [card(name, {**arguments, **more}, None) for more in noted]
    seed(any_store, [(one.id, "", [one]) for one in cards])
    engine = open_engine(any_store)
    with engine.connect() as connection:
        for one in cards:
            title = one.display({}).summary
            for text in (title, *title.split()):
                filters = Filters(text=text, conversation=one.id)
                assert browse.find_cards(connection, filters, None, 1, {})[0], (title, text)
    engine.dispose()


@pytest.mark.parametrize("query", [{"text": "needle"}, {"state": "error"}, {"tool": "Read"}])
async def test_a_conversation_names_its_newest_reply_that_matches(launch, any_store, query):
    proxy = await launch(store=any_store)
    hits = [[card("Read", result="needle", state="error")] for _ in range(2)]
    seed(any_store, [("c", "", hits[0]), ("c", "", hits[1]), ("c", "", [card()])])
    (listed,) = (await get(proxy, "conversations", **query))["data"]
    assert listed["hit"] == (await get(proxy, "replies", conversation="c"))["data"][1]["id"]
    assert (await get(proxy, "conversations"))["data"][0]["hit"] is None


async def test_an_upstreams_error_is_found_as_it_is_shown(proxy, backend):
    backend.send(Head(400, "application/json"), rb'{"error": {"message": "No tool \"add\"."}}')
    await proxy.post()
    assert len(await found(proxy, "conversations", text='No tool "add"')) == 1
