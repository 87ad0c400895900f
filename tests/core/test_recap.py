"""A history as one message."""

import json

import pytest

from toolcards.model.messages import Answer, Attachment, Call, Message, Result, Text
from toolcards.protocols.recap import MOST_FILES, RECAP_CHARS, as_one_message


def user(text, *files):
    return Message("user", [Text(text), *files])


def turn(number, *results, content=""):
    arguments = {"content": content, "path": "a.txt"}
    calls = [Call("", "run", arguments, Result("", result)) for result in results]
    return [user(f"Question {number}"), Answer(calls), Answer([Text(f"Answer {number}")])]


def recap(steps, new="New"):
    """Its opening, and its lines."""
    first, *_, last = as_one_message([*steps, user(new)])
    assert last == Text(new)
    assert len(first.text) < RECAP_CHARS + 500
    opening, *lines = first.text.split("\n")
    return opening, [json.loads(line) for line in lines if line.startswith("{")]


class Unread(Result):
    @property
    def text(self):
        pytest.fail("The recap read a result that it leaves out.")


def test_the_newest_turns_are_whole_and_the_others_are_counted_and_not_read():
    old = [user("Old"), Answer([Call("", "run", {}, Unread("", ""))])] * 1000
    new = [step for number in range(100) for step in turn(number, *["r" * 200] * 20)]
    opening, lines = recap([Message("system", [Text("Be kind.")]), *old, *new])
    asked = [line["user"] for line in lines if "user" in line]
    assert asked == [f"Question {number}" for number in range(100 - len(asked), 100)]
    assert [line["result"] for line in lines[-220:] if "tool" in line] == ["r" * 200] * 200
    assert opening.endswith(f": {2300 - 3 * len(asked):,} earlier messages.")


def test_long_values_keep_both_ends_and_leave_room_for_earlier_turns():
    long = f"start{'x' * 40_000}end"
    opening, lines = recap([*turn(1, "a"), *turn(2, long, long, long, content=long)], "q" * 100_000)
    assert "Left out" not in opening
    assert (lines[0], lines[3], lines[-1]) == (
        {"user": "Question 1"},
        {"user": "Question 2"},
        {"assistant": "Answer 2"},
    )
    for line in lines[4:7]:
        assert line["input"]["path"] == "a.txt"
        start, count, end = line["result"].replace("]", "[").split("[")
        assert (start[:5], end[-3:]) == ("start", "end")
        assert count == f"{len(long) - len(start) - len(end):,} characters left out"


def test_a_turn_of_many_calls_keeps_its_question_and_its_end():
    _, lines = recap(turn(1, *map(str, range(10_000))))
    assert (lines[0], list(lines[1])) == ({"user": "Question 1"}, ["left_out"])
    assert (lines[-2]["result"], lines[-1]) == ("9999", {"assistant": "Answer 1"})


def test_only_the_newest_files_go_with_it():
    files = [Attachment("image", f"https://example.com/{n}") for n in range(30)]
    steps = [step for file in files for step in (user("See", file), Answer([Text("Seen")]))]
    first, *attached, _ = as_one_message([*steps, user("New")])
    assert attached == files[-MOST_FILES:]
    assert "Only the last 10 of its 30 files" in first.text
