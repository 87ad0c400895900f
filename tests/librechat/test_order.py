"""The order of text, cards and the user's own calls, which LibreChat does not return."""

import pytest

from tests.librechat.client import as_history, asking, calls_in, tool
from tests.support import wire
from tests.support.wire import assistant, done, native_call, user

ADD = [done(number, "add()", number) for number in range(4)]
OPTIONS = asking("add", more_tools=[tool("search", "Search")])


def own(call_id, index=0):
    return native_call(call_id, "search", "{}", index)


async def loop(proxy, backend, *replies):
    """One LibreChat message, made of these replies. Returns its calls, each with its result."""
    messages, calls, results = [user("Hi")], [], []
    for reply in replies:
        backend.say(*reply, finish="stop" if reply is replies[-1] else "tool_calls")
        stream = await proxy.chat(messages, **OPTIONS)
        made, *answers, _ = as_history(stream, ["Found"] * len(calls_in(stream)))
        messages += [{**made, "content": stream.text}, *answers]
        calls += made["tool_calls"]
        results += answers
    return [assistant("", tool_calls=calls), *results]


async def next_turn(proxy, backend, returned, texts, **headers):
    """The backend's history in short: each reply's text and calls, and each result's call."""
    options = {**OPTIONS, "headers": {**OPTIONS["headers"], **headers}}
    await proxy.chat([user("Hi"), *returned, assistant(texts), user("Next")], **options)
    return [
        m.get("tool_call_id") or (m["content"], *(call["id"] for call in m.get("tool_calls", ())))
        for m in backend.messages[1:-1]
    ]


def sessions(backend):
    return len({seen.headers["x-session-id"] for seen in backend.requests})


TWO_REPLIES = ["One", ADD[1], "Two", own("n1")], ["Three", ADD[2], "Four"]
IN_ORDER = [(f"One{ADD[1]}Two", "n1"), "n1", (f"Three{ADD[2]}Four",)]


async def test_another_replica_puts_them_in_order_and_goes_on_in_the_session(
    launch, backend, any_store
):
    one, two = await launch(store=any_store), await launch(store=any_store)
    returned = await loop(one, backend, *TWO_REPLIES)
    assert await next_turn(two, backend, returned, "One\nTwo\nThree\nFour") == IN_ORDER
    assert sessions(backend) == 1


async def test_a_fork_has_the_order_too(proxy, backend):
    returned = await loop(proxy, backend, *TWO_REPLIES)
    fork = {"x-conversation-id": "chat-2"}
    assert await next_turn(proxy, backend, returned, "One\nTwo\nThree\nFour", **fork) == IN_ORDER


async def test_another_user_gets_nothing_from_the_store(proxy, backend):
    returned = await loop(proxy, backend, *TWO_REPLIES)
    await next_turn(proxy, backend, returned, "Other words", **{"x-user-id": "user-2"})
    assert b"Two" not in backend.requests[-1].raw and ADD[1] not in str(backend.messages)


async def test_calls_in_turn_and_calls_at_once_are_told_apart(proxy, backend):
    replies = [own("n1"), own("n2", 1)], ["A\n\nB", own("n3")], [own("n4")], ["C"]
    returned = await loop(proxy, backend, *replies)
    parts = [{"type": "text", "text": text} for text in ("A\n\nB", "C")]
    assert await next_turn(proxy, backend, returned, parts) == [
        *(("", "n1", "n2"), "n1", "n2"),
        *(("A\n\nB", "n3"), "n3"),
        *(("", "n4"), "n4"),
        ("C",),
    ]
    assert sessions(backend) == 1


async def test_a_reply_that_showed_other_text_than_it_wrote_is_found(proxy, backend):
    cited = wire.chunk({"annotations": [{"url": "https://a.example", "title": "A"}]})
    written = "<think>Hm\nm</think>One"
    returned = await loop(proxy, backend, [written, cited, own("n1")], ["Two"])
    texts = "One\n\n**Sources**\n\n1. [A](https://a.example)\n\nTwo"
    assert await next_turn(proxy, backend, returned, texts) == [(written, "n1"), "n1", ("Two",)]


async def test_an_edit_stays_in_its_own_reply(proxy, backend):
    returned = await loop(proxy, backend, *TWO_REPLIES)
    assert await next_turn(proxy, backend, returned, "Uno\nTwo, too\nThree\nFour") == [
        (f"Uno{ADD[1]}\nTwo, too", "n1"),
        *IN_ORDER[1:],
    ]


@pytest.mark.parametrize(
    "edited",
    [
        ["One. More.", "Two.", "Three.", "Four."],
        ["One.", "Well. Two.", "Three.", "Four."],
        ["Uno", "Two.", "Three.", "Cuatro"],
        ["Uno", "Dos", "Three.", "Cuatro"],
        ["Uno", "Dos", "Tres", "Cuatro"],
    ],
)
async def test_cards_keep_their_places_in_an_edited_reply(proxy, backend, edited):
    backend.say("<think>Two. Four.</think>One.", ADD[1], "Two.", ADD[2], "Three.", ADD[3], "Four.")
    *returned, _ = as_history(await proxy.chat(**OPTIONS), "123")
    expected = "\n".join(text + card for text, card in zip(edited, [*ADD[1:], ""], strict=True))
    assert await next_turn(proxy, backend, returned, "\n".join(edited)) == [(expected,)]
