import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.viewer.support import words
from toolcards.jsontext import dumps
from toolcards.viewer.prose import MOST_PARSED, Prose

PIECES = [
    *("\n", "\n\n", "\r\n", "\r", " ", "   ", "    ", "\t", "a", "\0", "*", "`", "#", "-", "="),
    *("\n- ", "\n1. ", "\n> ", "\n```", "\n~~~\n", "\n# ", "\n---", "\na|b", "\n-|-", "\n\nb"),
    *("[a]", "\n[a]: http://x.test"),
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


def blocks(*texts):
    return [text["blocks"] for text in Prose().news(texts).values()]


@settings(max_examples=300)
@given(st.sampled_from(["", "```\nx", "- ~~~\n  x"]), TEXT)
def test_streaming_by_characters_gives_the_blocks_of_the_whole_at_each_step(before, text):
    prose, shown = Prose(), []
    for end in range(1, len(text) + 1):
        news = prose.news([before, text[:end]])[1]
        shown[news["kept"] :] = news["blocks"]
        assert shown == blocks(before, text[:end])[-1]


def test_settled_blocks_are_sent_once():
    prose, text = Prose(), "".join(f"{n}\n\n" for n in range(100))
    prose.news([text])
    news = prose.news([f"{text}end"])[0]
    assert (news["kept"], [words(block) for block in news["blocks"]]) == (98, ["98", "99", "end"])
    assert prose.news([f"{text}end"]) == {}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("```\na", "*b*\n```\n*c*"),
        ("````\n```\n", "*b*\n````\n*c*"),
        ("~~~py", "*b*\r\n~~~\r\n*c*"),
        ("- a\n  - b\n    ```\n    a", "*b*\n    ```\n*c*"),
    ],
)
def test_a_fence_goes_on_after_cards(before, after):
    assert blocks(before, "", after)[-1] == [["pre", {}, "*b*"], ["p", {}, ["em", {}, "c"]]]


@pytest.mark.parametrize("before", ["```\na\n```", "```\n```\n\n", "- ```\n  a\n\nb"])
def test_a_closed_fence_does_not(before):
    assert blocks(before, "c")[-1] == [["p", {}, "c"]]


@pytest.mark.parametrize(
    "text",
    [
        "<div onclick=x>\n<!-- a -->",
        "![a](http://x.test/i.png) ![b](/i)",
        "[a](javascript:x) <mailto:a@x.test>",
        "[1]: http://x.test",
        ">" * 50 + " deep",
        "- " * 50 + "deep",
    ],
)
def test_what_is_not_drawn_stays_text(text):
    (((tag, _, *children),),) = blocks(text)
    assert (tag, "".join(children)) == ("p", text)


def test_endless_emphasis_can_be_encoded():
    assert b"deep" in dumps(blocks("*a " * 3000 + "deep" + " a*" * 3000))


def test_past_the_limit_a_reply_is_plain_text():
    first, second = blocks("a" * (MOST_PARSED - 3), "*b**c*")
    assert len(words(first[0])) == MOST_PARSED - 3
    assert second == [["p", {}, ["em", {}, "b"]], ["p", {}, "*c*"]]
