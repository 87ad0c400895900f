"""`<think>` blocks, which go to LibreChat as reasoning and back to the backend as text."""

from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.librechat.client import as_history, asking, calls_in
from tests.support import pure
from tests.support.wire import assistant, done, user

ADD = done(1, "add()", "2")


def parts(stream):
    """Stretches of text, of thought and of cards. The blank that parts text from a card is none."""
    said = [
        (kind, "card" if kind == "tool_calls" else choice["delta"][kind])
        for choice in stream.choices
        for kind in ("content", "reasoning_content", "tool_calls")
        if choice["delta"].get(kind)
    ]
    said = [
        one
        for before, one in pairwise([("", ""), *said])
        if (before[0], one) != ("tool_calls", ("reasoning_content", " "))
    ]
    joined = [(k, "".join(text for _, text in run)) for k, run in groupby(said, lambda p: p[0])]
    return [f"({text})" if kind == "reasoning_content" else text for kind, text in joined]


CASES = [
    (
        ["<think>a</think>One", ADD, "<think>b</think>Two"],
        ["(a)", "One", "card", "(\n\nb)", "Two"],
    ),
    (["<think>a", ADD, "b</think>One"], ["(a)", "card", "(b)", "One"]),
    (["<think>```\na</think>One", ADD, "Two"], ["(```\na)", "One", "card", "Two"]),
    (["`<think>` and\n```\n<think>a</think>\n```"], ["`<think>` and\n```\n<think>a</think>\n```"]),
    (["```\na\n```", ADD, "<think>b</think>"], ["```\na\n```", "card", "(b)"]),
    (["1 < 2 <thin", ADD, "</think> <th"], ["1 < 2 <thin", "card", "</think> <th"]),
    (["<think>a </thi"], ["(a </thi)"]),
]


@pytest.mark.parametrize(("reply", "expected"), CASES)
@given(size=st.integers(1, 30))
def test_thoughts_become_reasoning_however_the_text_is_cut(reply, expected, size):
    cut = [
        [text] if text == ADD else [text[at : at + size] for at in range(0, len(text), size)]
        for text in reply
    ]
    stream = pure.scan([delta for deltas in cut for delta in deltas], view="librechat")
    assert parts(stream) == expected
    texts = [choice["delta"].get("content") or "" for choice in stream.choices]
    assert not any("<think>" in text or "</think>" in text for text in texts)


@pytest.mark.parametrize(
    "reply",
    [["<think>a</think>One <th"], ["<think>a", ADD, "b</think>One", done(2, "add()", "3"), "Two"]],
)
async def test_the_backend_gets_its_thoughts_back_in_the_same_session(proxy, backend, reply):
    backend.say(*reply)
    stream = await proxy.chat(**asking("add"))
    calls = calls_in(stream)
    history = as_history(stream, ["2", "3"]) if calls else [assistant(stream.text)]
    await proxy.chat([user("Hi"), *history, user("Next")], **asking("add"))
    assert backend.messages[1] == assistant("".join(reply))
    assert len({seen.headers["x-session-id"] for seen in backend.requests}) == 1
