import re

import pytest

from tests.support import pure
from tests.support.wire import done, pick, start
from toolcards.markup.arguments import read_arguments
from toolcards.runs.recording import mint_card_id


def test_every_update_is_a_whole_snapshot():
    first, second = pure.scan(
        ["Hi", start(7, "add(a=1)"), " there", done(7, "add(a=1)", 2)]
    ).updates
    assert {**first, "display": None} == {
        "id": second["id"],
        "tool_use_id": "7",
        "index": 0,
        "anchor": 2,
        "state": "running",
        "name": "add",
        "call": "add(a=1)",
        "input": {"a": 1},
        "result": None,
        "display": None,
        "approval": None,
        "progress": None,
        "parent": None,
        "attachments": [],
        "outcome_known": None,
    }
    ended = {"state": "success", "result": "2", "outcome_known": True}
    assert {**second, "display": 0} == {**first, **ended, "display": 0}
    assert second["display"]["result_kind"] == "generic"


def test_a_finished_card_stays_finished():
    tags = [done(1, "f()", "r"), start(1, "f()"), done(1, "f()", "r")]
    assert [card["state"] for card in pure.scan(tags).updates] == ["success"]


def test_a_second_result_is_not_lost():
    cards = pure.scan([done(1, "f()", "r"), done(1, "g()", "s")]).cards
    assert [pick(card, "name", "result") for card in cards] == [("f", "r"), ("g", "s")]


def test_ids_fit_every_api():
    assert re.fullmatch(r"[A-Za-z0-9_]{20,40}", mint_card_id())
    assert mint_card_id() != mint_card_id()


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("", {}),
        ("no key", {"arguments": "no key"}),
        ("a=, b=null", {"a": "", "b": None}),
        ("a=1, a=2, b=3", {"a": "1, a=2", "b": 3}),
        ("a=-0, b=1e3, c=1.5, d=True", {"a": "-0", "b": "1e3", "c": 1.5, "d": "True"}),
        ("n=12345678901234567890", {"n": "12345678901234567890"}),
        ('a=[1, "x, b=2"], c=3', {"a": [1, "x, b=2"], "c": 3}),
        ('a="x, b=2", c=3', {"a": '"x, b=2"', "c": 3}),
        ('a={"cut": "he…, b=2', {"a": '{"cut": "he…', "b": 2}),
        ("a=[1] and more", {"a": "[1] and more"}),
        ("a=[1.10, 2]", {"a": "[1.10, 2]"}),
        ('a={"k": 1, "k": 2}', {"a": '{"k": 1, "k": 2}'}),
        ('a={"v": "1.10", "w": 2.5}', {"a": {"v": "1.10", "w": 2.5}}),
    ],
)
def test_unquoted_arguments(text, wanted):
    assert read_arguments(text) == wanted
