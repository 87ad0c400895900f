"""Large results and bursts of calls, which are worked on in pieces or on a thread."""

import asyncio
import html
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.backend import CUT, HANG
from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import done, start
from toolcards.history import memory
from toolcards.jsontext import canonical
from toolcards.markup import html as markup_html
from toolcards.model.cards import Card
from toolcards.runs.pipeline import Pipeline
from toolcards.store import schema

LARGE = '{"a": "<b> & \'é\'"}\n' * 60_000
RESULT = f'<tool id="1" state="done">f()\n{html.escape(LARGE)}</tool>'


@pytest.fixture
def held(monkeypatch):
    """Stops each scan that is off the event loop, until `go` is set."""
    held, feed = threading.Event(), Pipeline.feed
    held.go = threading.Event()

    def waiting_feed(self, events):
        if threading.current_thread() is not threading.main_thread():
            held.set()
            held.go.wait(60)
        return feed(self, events)

    monkeypatch.setattr(Pipeline, "feed", waiting_feed)
    yield held
    held.go.set()


async def test_other_streams_go_on_during_a_large_result(backend, proxy, held):
    backend.say("Before", start(1, "f()"), RESULT, "After")
    large = asyncio.create_task(proxy.chat())
    await until(held.is_set)
    assert (await proxy.chat()).text == "OK"
    held.go.set()
    stream = await large
    [card] = stream.cards
    assert (stream.text, stream.done) == ("BeforeAfter", True)
    assert (card["result"] == LARGE, card["anchor"]) == (True, len("Before"))
    assert rows(proxy.store, schema.cards)[0]["result"] == LARGE


async def test_a_client_that_leaves_during_a_large_result_leaves_it_stored(backend, proxy, held):
    backend.say(start(1, "f()"), RESULT, HANG)
    async with proxy.open():
        await until(held.is_set)
    await backend.requests[0].ended.wait()
    held.go.set()
    await until(lambda: [r for r in rows(proxy.store, schema.replies) if r["ended_at"]])
    assert rows(proxy.store, schema.replies)[0]["state"] == "interrupted"
    assert [card["state"] for card in rows(proxy.store, schema.cards)] == ["success"]


async def test_a_cut_comes_after_the_large_result_that_preceded_it(backend, proxy):
    backend.send(wire.ROLE, RESULT, "After", CUT)
    stream = await proxy.chat()
    assert (stream.cards[0]["state"], stream.text) == ("success", "After")
    assert stream.error["code"] == "upstream_cut"


async def test_a_failure_on_the_thread_ends_the_reply_in_an_error(backend, proxy, monkeypatch):
    monkeypatch.setattr("toolcards.markup.mindroom.unescape", lambda text: 1 / 0)
    backend.say("Before", RESULT, "After")
    stream = await proxy.chat()
    assert (stream.text, stream.error["code"]) == ("Before", "internal_error")


@pytest.mark.parametrize("one_delta", [True, False])
async def test_a_burst_of_calls_keeps_its_order(backend, proxy, one_delta):
    said = [f"{n}," + done(n, "f()", "r" * 200) for n in range(2000)]
    backend.say("".join(said) if one_delta else b"".join(map(wire.text, said)))
    stream = await proxy.chat()
    assert stream.text == "".join(f"{n}," for n in range(2000))
    assert [card["tool_use_id"] for card in stream.cards] == list(map(str, range(2000)))


PIECES = "&", "amp;", "quot;", "lt;", "#", "x27;", "39;", "#38;", "#x01F600;", "apos;", ";", "a"


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.integers(0, 20))
def test_entities_are_decoded_once_wherever_a_block_ends(text, before_the_end):
    padding = "x" * (markup_html._BLOCK - before_the_end)
    wanted = markup_html._ENTITY.sub(markup_html._character, text)
    assert markup_html.unescape(text) == wanted
    assert markup_html.unescape(padding + text + padding * 2) == padding + wanted + padding * 2


@given(st.lists(st.none() | st.text(), min_size=1, max_size=3))
def test_a_digest_made_in_pieces_is_the_stored_formats(results):
    same = {"id": "", "tool_use_id": "", "index": 0, "name": "f", "input": {}, "dialect": ""}
    cards = [Card(**same, anchor=1, state="success", call="f()", result=one) for one in results]
    whole = [[(1, "f()", "success", one) for one in results], []]
    assert memory.digest(cards, []) == memory.hash_of(canonical(whole).decode())
