import asyncio
import json

import pytest
import sqlalchemy as sa

from tests.support import wire
from tests.support.backend import Head
from tests.viewer.support import card, get, pages, seed, tool, within, words
from toolcards.store import browse


@pytest.fixture
async def proxy(launch, any_store):
    return await launch(store=any_store)


async def test_cards_are_the_streamed_cards_newest_first(proxy, backend):
    backend.say("A", tool("add", {"a": 1}, "1"), tool("Read", {"file_path": "x"}, "y"))
    streamed = (await proxy.chat(headers=within("c"))).cards
    page = await get(proxy, "cards")
    assert page["next"] is None
    assert [{key: one[key] for key in streamed[0]} for one in page["data"]] == streamed[::-1]
    assert wire.pick(page["data"][0], "conversation", "model") == ("c", "m")


async def test_filters_all_have_to_hold(proxy, backend):
    backend.say(tool("Read", {"path": "Ledger.py"}, "100% sure"), tool("Bash", {}, "no", "error"))
    await proxy.chat("Audit it", model="big", headers=within("one"))
    backend.say(tool("Bash", {"command": "cat a_b"}, "ledger\0closed"))
    await proxy.chat("Other", model="small", headers=within("two"))
    backend.send(Head(400, "text/plain"), b"tool_use ids must be unique")
    await proxy.post("Refused", model="small", headers=within("three"))
    cases = [
        ({"tool": "Bash"}, "two:Bash one:Bash", "two one"),
        ({"state": "error"}, "one:Bash", "three one"),
        ({"model": "big"}, "one:Bash one:Read", "one"),
        ({"text": "LEDGER"}, "two:Bash one:Read", "two one"),
        ({"text": "%"}, "one:Read", "one"),
        ({"text": "a_b"}, "two:Bash", "two"),
        ({"text": "s_re"}, "", ""),
        ({"text": "' OR 1=1 --"}, "", ""),
        ({"text": "audit"}, "", "one"),
        ({"text": "must be unique"}, "", "three"),
        ({"tool": "Bash", "state": "success", "text": "closed"}, "two:Bash", "two"),
        ({"tool": "Read", "state": "error"}, "", ""),
        ({"tool": "Read", "model": "small"}, "", ""),
    ]
    for query, calls, conversations in cases:
        found = (await get(proxy, "cards", **query))["data"]
        assert " ".join(f"{c['conversation']}:{c['name']}" for c in found) == calls, query
        found = (await get(proxy, "conversations", **query))["data"]
        assert " ".join(c["id"] for c in found) == conversations, query
    assert len((await get(proxy, "cards", conversation="one"))["data"]) == 2
    names = await get(proxy, "names")
    assert (names["tool"], names["model"]) == (["Bash", "Read"], ["big", "small"])


async def test_pages_give_each_card_once(proxy):
    seed(proxy.store, [("c", "", [card(result=str(n))]) for n in range(6)])
    found = await pages(proxy, "cards", limit=3)
    assert [[one["result"] for one in page] for page in found] == [list("543"), list("210")]


async def test_a_rare_match_is_reached_through_short_pages(proxy, monkeypatch):
    monkeypatch.setattr(browse, "_SCAN_BATCH", 4)
    monkeypatch.setattr(browse, "_SCAN_ROWS", 8)
    results = ["needle 0", "needle 1", *["hay"] * 20, "needle 2"]
    seed(proxy.store, [(text, "", [card(result=text)]) for text in results])
    for route, key in (("cards", "result"), ("conversations", "id")):
        found = await pages(proxy, route, text="needle")
        assert [one[key] for page in found for one in page] == ["needle 2", "needle 1", "needle 0"]
        assert [] in found


async def test_large_results_end_a_page_early(proxy, monkeypatch):
    monkeypatch.setattr(browse, "_PAGE_CHARS", 150)
    seed(proxy.store, [("c", "", [card(result=str(n) * 100)]) for n in range(3)])
    found = await pages(proxy, "cards")
    assert [[one["result"][0] for one in page] for page in found] == [["2", "1"], ["0"]]


async def test_conversations_are_summed_up_by_their_latest_reply(proxy):
    failed = card(state="error")
    seed(proxy.store, [("a", "First", [card()]), ("b", "Other", []), ("a", "Again", [failed])])
    first, second, *_ = await pages(proxy, "conversations", limit=1)
    summaries = [wire.pick(one, "id", "title", "calls", "failed") for one in first + second]
    assert summaries == [("a", "First", 2, 1), ("b", "Other", 0, 0)]


async def test_a_conversation_is_listed_before_anything_is_stored(proxy, backend):
    go_on = asyncio.Event()
    backend.say("Thinking", go_on)
    async with proxy.open("Question", headers=within("c")) as chat:
        await chat.until(lambda stream: stream.text)
        (listed,) = (await get(proxy, "conversations"))["data"]
        assert wire.pick(listed, "id", "title", "state") == ("c", "Question", "open")


async def test_a_replys_text_is_cut_at_anchors_that_count_code_points(proxy, backend):
    usage = wire.frame({**wire.ENVELOPE, "choices": [], "usage": {"prompt_tokens": 7}})
    backend.say("🍵🍵 a", tool("x"), tool("y"), "é b", usage)
    await proxy.chat(headers=within("c"))
    (reply,) = (await get(proxy, "replies", conversation="c"))["data"]
    texts = {slot: words(text) for slot, text in reply["texts"].items()}
    assert texts == {"0": "🍵🍵 a", "2": "é b"}
    assert [call["name"] for call in reply["calls"]] == ["x", "y"]
    assert reply["usage"] == {"prompt_tokens": 7}


async def test_earlier_replies_are_reached_page_by_page(proxy):
    seed(proxy.store, [(name, str(n), []) for n in range(25) for name in "ab"])
    late = (await get(proxy, "replies", conversation="a"))["data"]
    early = (await get(proxy, "replies", conversation="a", until=late[0]["earlier"]))["data"]
    assert [reply["prompt"] for reply in early + late] == [str(n) for n in range(25)]
    assert early[0]["earlier"] is None


async def test_a_refused_request_shows_what_the_rebuild_changed(launch, backend):
    proxy = await launch()
    backend.say("Sum:\n", wire.done(1, "add(a=1)", "1"), "Done.")
    answer = (await proxy.chat(headers=within("c"))).text
    backend.send(Head(400, "text/plain"), b"bad history")
    await proxy.post([wire.user("Hi"), wire.assistant(answer), wire.user("?")], headers=within("c"))
    _, reply = (await get(proxy, "replies", conversation="c"))["data"]
    assert wire.pick(reply, "state", "repairs") == ("error", 1)
    assert "bad history" in reply["error"]
    report = await get(proxy, f"rebuilds/{reply['id']}")
    assert [change["kind"] for change in report["changes"]] == ["restored"]
    changed = [(sign, line.strip()) for sign, line in report["diff"] if sign in "+-"]
    assert changed == [("+", r"<tool id=\"1\" state=\"done\">add(a=1)\n"), ("+", "1</tool>")]
    assert await get(proxy, f"rebuilds/{reply['id']}/sent") == backend.requests[-1].body
    assert (await get(proxy, f"rebuilds/{reply['id']}/received"))["messages"][1][
        "content"
    ] == answer


async def test_a_call_comes_whole_and_its_code_in_colours(launch, backend):
    proxy = await launch()
    source = "def f():\n    return '<b>'\n" + "pass\n" * 3000
    backend.say(tool("Read", {"file_path": "a.py", "n": 2**60 + 1}, source))
    route = f"calls/{(await proxy.chat()).cards[0]['id']}"
    call = await get(proxy, route)
    assert call["card"]["result"] == source
    assert json.loads(call["input"])["n"] == 2**60 + 1
    assert call["panels"][1]["cut"]
    lines = (await get(proxy, f"{route}/colours/1"))["lines"]
    assert lines[1] == [["", "    "], ["keyword", "return"], ["", " "], ["string", "'<b>'"]]
    assert (await proxy.http.get(f"/api/{route}/colours/0")).status_code == 404


async def test_bad_requests_name_their_cause(launch):
    proxy = await launch()
    cases = {
        "cards?limit=0": (400, "`limit`"),
        "cards?limit=²": (400, "`limit`"),
        "cards?cursor=-1": (400, "`cursor`"),
        f"cards?cursor={'9' * 30}": (400, "`cursor`"),
        "cards?state=failed": (400, "pending, running"),
        "cards?name=add": (400, "Use: tool,"),
        "cards?tool=a&tool=b": (400, "more than once"),
        "replies?until=%00": (400, "NUL"),
        "calls/%00": (404, "no such call"),
        f"calls/{card().id}": (404, "no such call"),
        "rebuilds/reply_1": (404, "only for a while"),
        "nothing": (404, "Not Found"),
    }
    for route, (status, cause) in cases.items():
        response = await proxy.http.get(f"/api/{route}")
        assert response.status_code == status, route
        assert cause in response.json()["error"]["message"], route
    assert (await proxy.http.post("/api/cards")).status_code == 405


async def test_a_store_that_fails_is_a_503(launch):
    proxy = await launch()
    engine = sa.create_engine(f"sqlite:///{proxy.store}")
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE toolcards_cards")
    engine.dispose()
    response = await proxy.http.get("/api/cards")
    assert (response.status_code, response.json()["error"]["code"]) == (503, "store_unavailable")
