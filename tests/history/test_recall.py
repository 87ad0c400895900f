"""Earlier replies come back from the store, however the client mangled them."""

import asyncio
import json

import pytest
import sqlalchemy as sa

from tests.history.test_repairs import call, calling, result
from tests.support import wire
from tests.support.backend import Head
from tests.support.stores import rows
from tests.support.strict import strictly
from tests.support.wire import assistant, done, start, user
from toolcards.store import reads, schema

ONE, TWO = done(1, "f(x=1)", "one"), done(2, "g()", "two")
REPLY = ["First.", start(1, "f(x=1)"), " Then", start(2, "g()"), TWO, ONE, " last."]
RESTORED = assistant(f"First.{ONE} Then{TWO} last.")


async def next_turn(proxy, backend, *returned, prompt="Go", **options):
    """What the backend gets in place of the reply that the client returned."""
    await proxy.chat([user(prompt), *returned, user("Next")], **options)
    return backend.messages[1:-1]


@pytest.mark.parametrize("base", ["/v1", "/markdown/v1", "/tags/v1"])
async def test_a_reply_is_restored_after_a_restart(backend, launch, any_store, base):
    backend.say(*REPLY)
    first = await launch(store=any_store)
    text = (await first.chat("Go", base)).text
    first.stop()
    await first.serving
    second = await launch(store=any_store)
    assert await next_turn(second, backend, assistant(f"{text.strip()}\n"), base=base) == [RESTORED]


async def test_reordered_calls_go_back_to_their_anchors(backend, proxy):
    backend.say(*REPLY)
    ids = [card["id"] for card in (await proxy.chat("Go")).cards][::-1]
    returned = [calling(*map(call, ids)), *map(result, ids), assistant("First.\n Then\n last.")]
    assert await next_turn(proxy, backend, *returned, prompt="Edited") == [RESTORED]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("First. Then what?", f"First.{ONE} Then{TWO} what?"),
        ("Zero! Then last.", f"{ONE}Zero! Then{TWO} last."),
        ("New", f"{ONE}{TWO}New"),
    ],
)
async def test_edited_text_wins_and_keeps_the_calls(backend, proxy, text, wanted):
    backend.say(*REPLY)
    card_id = (await proxy.chat("Go")).cards[0]["id"]
    returned = [calling(call(card_id)), result(card_id), assistant(text)]
    restored = (await next_turn(proxy, backend, *returned))[0]["content"]
    assert restored.replace(f"Zero!{ONE}", f"{ONE}Zero!") == wanted


async def test_edited_text_without_ids_is_left_alone(backend, proxy):
    backend.say(*REPLY)
    await proxy.chat("Go")
    assert await next_turn(proxy, backend, assistant("Mine.")) == [assistant("Mine.")]


async def test_each_branch_of_a_regenerated_reply_keeps_its_own_calls(backend, proxy):
    for side in ("Heads", "Tails"):
        backend.say(done(1, "flip()", side), side)
        await proxy.chat("Go")
    for side in ("Heads", "Tails"):
        restored = await next_turn(proxy, backend, assistant(side))
        assert restored == [assistant(done(1, "flip()", side) + side)]


@pytest.mark.parametrize("other", [[done(1, "roll()", "6")], []])
async def test_an_ambiguous_fingerprint_restores_nothing(backend, launch, any_store, other):
    proxy = await launch(store=any_store)
    for conversation, calls in (("a", [done(1, "roll()", "2")]), ("b", other)):
        backend.say(*calls, "Done.")
        await proxy.chat("Go", headers={"X-Conversation-Id": conversation})
    assert await next_turn(proxy, backend, assistant("Done.")) == [assistant("Done.")]
    within = await next_turn(proxy, backend, assistant("Done."), headers={"X-Conversation-Id": "a"})
    assert within == [assistant(done(1, "roll()", "2") + "Done.")]


async def test_a_trimmed_conversation_keeps_what_is_left(backend, proxy):
    backend.say(done(1, "old()", "r"), "Old.")
    backend.say(*REPLY)
    await proxy.chat("Before")
    text = (await proxy.chat([user("Before"), assistant("Old."), user("Go")])).text
    assert await next_turn(proxy, backend, assistant(text)) == [RESTORED]


@pytest.mark.parametrize(
    "stranger",
    [
        {"headers": {"Authorization": "Bearer other", "X-User-Id": "u"}},
        {"headers": {"Authorization": "Bearer mine", "X-User-Id": "other"}},
        {"headers": {"Authorization": "Bearer mine"}, "user": "other"},
        {},
    ],
)
async def test_nobody_gets_anothers_results(backend, launch, any_store, stranger):
    proxy = await launch(store=any_store)
    backend.say("A", done(1, "f()", "secret"))
    mine = {"Authorization": "Bearer mine", "X-User-Id": "u"}
    card_id = (await proxy.chat("Go", headers=mine)).cards[0]["id"]
    for returned in ([assistant("A")], [calling(call(card_id), content="A"), result(card_id)]):
        assert "secret" not in str(await next_turn(proxy, backend, *returned, **stranger))
        assert "secret" in str(await next_turn(proxy, backend, *returned, headers=mine))


async def test_a_long_conversation_is_one_look_up(backend, proxy, monkeypatch):
    messages = []
    for turn in range(30):
        backend.say(done(1, "f()", f"r{turn}"), f"Reply {turn}")
        messages += [user(f"Ask {turn}"), assistant((await proxy.chat(f"Ask {turn}")).text)]
    statements, recall = [], reads.recall

    def counting(connection, **named):
        sa.event.listen(connection, "before_execute", lambda *a: statements.append(a[1]))
        return recall(connection, **named)

    monkeypatch.setattr(reads, "recall", counting)
    await proxy.chat([*messages, user("Last")])
    assert len(statements) == 3  # which replies fit, those replies, and their cards
    assert backend.messages[1::2] == [
        assistant(done(1, "f()", f"r{turn}") + f"Reply {turn}") for turn in range(30)
    ]


async def test_a_stopped_reply_comes_back_with_its_call_interrupted(backend, proxy):
    backend.say("A", start(1, "f()"), asyncio.Event())
    async with proxy.open("Go") as live:
        await live.until(lambda stream: stream.cards)
    await backend.requests[0].ended.wait()
    assert await next_turn(proxy, backend, assistant("A")) == [
        assistant("A" + done(1, "f()", "(interrupted)"))
    ]


async def test_a_clients_own_call_stays_native_beside_a_card(backend, proxy):
    own = wire.native_call("call_9", "mine", '{"a": 1}', thought_signature="sig")
    backend.say("A", ONE, own, finish="tool_calls")
    await proxy.chat("Go")
    await proxy.chat([user("Go"), calling(call("call_9", "mine", '{"a":1}'), content="A")])
    await proxy.chat(
        [user("Go"), calling(call("call_9", "mine", '{"a":1}'), content="A"), result("call_9")]
    )
    assert backend.messages[1:] == [
        calling(call("call_9", "mine", '{"a":1}', thought_signature="sig"), content=f"A{ONE}"),
        result("call_9"),
    ]


def cell(number, verb, address, value):
    return done(number, f"{verb}_sheet_cell(cell={address})", value)


CONVERSATIONS = {
    "one call": [[cell(1, "get", "A1", "Hello"), "A1 holds Hello."]],
    "three turns": [
        ["Looking.", cell(1, "get", "A1", "Hello"), "A1 holds Hello."],
        [cell(1, "set", "A1", "true"), "Updated."],
        [cell(1, "get", "A1", "World"), "A1 holds World."],
    ],
    "two calls": [[cell(1, "get", "A1", "0"), cell(2, "get", "B1", "4"), "The sum is 4."]],
}


@pytest.mark.parametrize("name", CONVERSATIONS)
@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_conversations_pass_a_strict_backend(backend, launch, api, name):
    replies = CONVERSATIONS[name]
    backend.responder = strictly(api, *replies)
    proxy = await launch({"api": api, "history": "native"})
    messages, results = [], []
    for turn in range(len(replies) + 1):
        stream = await proxy.chat([*messages, user(f"Turn {turn}")])
        messages += [user(f"Turn {turn}"), assistant(stream.text)]
        results += [card["result"] for card in stream.cards]
    if api == "openai":
        given = [message["content"] for message in backend.messages if message["role"] == "tool"]
    else:
        blocks = [block for message in backend.messages for block in message["content"]]
        given = [block["content"] for block in blocks if block["type"] == "tool_result"]
    assert given == results
    assert len(results) == sum(step.startswith("<tool") for reply in replies for step in reply)
    assert replies[-1][-1] in json.dumps(backend.messages[-2])
    earlier = backend.requests[-2].body["messages"]
    assert turn == 1 or backend.messages[: len(earlier)] == earlier


async def test_every_key_header_counts_towards_the_tenant(backend, proxy):
    def azure(key):
        return {"Authorization": "Bearer unused", "api-key": key}

    backend.say("A", done(1, "f()", "secret"))
    await proxy.chat("Go", headers=azure("one"))
    assert "secret" not in str(
        await next_turn(proxy, backend, assistant("A"), headers=azure("two"))
    )
    assert "secret" in str(await next_turn(proxy, backend, assistant("A"), headers=azure("one")))


@pytest.mark.parametrize("headers", [{}, {"X-Conversation-Id": "c"}])
async def test_a_repeated_exchange_is_matched_in_order(backend, launch, any_store, headers):
    proxy, said = await launch(store=any_store), []
    for rolled in ("1", "2", "3"):
        backend.say(done(1, "roll()", rolled), "Done.")
        await proxy.chat([*said, user("Go")], headers=headers)
        said += [user("Go"), assistant("Done.")]
    await proxy.chat([*said, user("Next")], headers=headers)
    assert backend.messages[1::2] == [assistant(done(1, "roll()", n) + "Done.") for n in "123"]
    await proxy.chat([*said[2:], user("Next")], headers=headers)
    assert backend.messages[1::2] == [assistant("Done.")] * 2


async def test_a_polling_loop_keeps_each_result_and_signature(backend, proxy):
    said = [user("Go")]
    for status in ("running", "finished"):
        backend.say(wire.native_call("call_0", "f", "{}", signature=status), finish="tool_calls")
        await proxy.chat(said)
        said += [calling(call("call_0")), result("call_0", status)]
    await proxy.chat(said)
    assert (
        [m["tool_calls"][0]["signature"] for m in backend.messages[1::2]]
        == [card["result"] for card in rows(proxy.store, schema.cards)]
        == ["running", "finished"]
    )


async def test_a_refusal_does_not_make_the_next_reply_ambiguous(backend, proxy):
    backend.send(Head(429))
    backend.say(ONE)
    await proxy.post("Go")
    await proxy.chat("Go")
    assert await next_turn(proxy, backend, assistant("")) == [assistant(ONE)]
