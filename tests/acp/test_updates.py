"""Rules that hold for any agent, and the slips that they forgive."""

import pytest

from tests.acp.turns import Turn, command, text
from toolcards.model.events import End

PLACE = {"locations": [{"path": "/p/Makefile"}]}


@pytest.mark.parametrize(
    ("fields", "category", "summary"),
    [
        (command("ls", name="my_shell"), "command", "Running ls"),
        (command("pwd", title="pwd"), "command", "Running pwd"),
        ({"kind": "execute", "title": "Run the tests"}, "command", "Running Run the tests"),
        ({"kind": "read", "title": "Makefile", **PLACE}, "file", "Reading /p/Makefile"),
        ({"kind": "delete", "title": "Remove it", **PLACE}, "file", "Deleting /p/Makefile"),
        ({"kind": "search", "title": "Look for x"}, "search", "Look for x"),
        ({"kind": "fetch", "title": "a page"}, "web", "Fetching a page"),
        ({"kind": "read", "name": "get_issue", "rawInput": {"n": 1}}, "other", "Get issue (n: 1)"),
    ],
)
def test_a_call_is_described_by_its_kind_where_its_name_says_nothing(fields, category, summary):
    turn = Turn()
    turn.announce(**fields, status="in_progress")
    turn.wait()
    display = turn.cards[0].display({})
    assert (display.category, display.summary) == (category, summary)


@pytest.mark.parametrize(
    ("agent", "fields", "state", "known"),
    [
        ("", {"rawOutput": "a"}, "success", False),
        ("", {"content": text("bash: x: command not found")}, "error", False),
        ("", {"rawOutput": {"exit_code": 0}}, "success", True),
        ("", {"rawOutput": {"exitCode": 2}}, "error", True),
        ("", {"_meta": {"terminal_exit": {"exit_code": None}}}, "interrupted", True),
        ("Kimi Code CLI", {"rawOutput": "a"}, "success", True),
    ],
)
def test_a_command_succeeds_only_by_its_exit_status(agent, fields, state, known):
    turn = Turn(agent)
    turn.call(**command("x"), status="completed", **fields)
    assert [(card.state, card.outcome_known) for card in turn.cards] == [(state, known)]


@pytest.mark.parametrize(("agent", "state"), [("OpenCode", "error"), ("", "success")])
def test_a_call_that_opencode_could_not_make(agent, state):
    turn = Turn(agent)
    arguments = {"tool": "write", "error": "No such tool"}
    turn.call(name="write", rawInput=arguments, rawOutput="Not valid.", status="completed")
    assert [card.state for card in turn.cards] == [state]


def test_output_in_pieces_is_live_and_then_the_result():
    turn = Turn()
    turn.announce(**command("ls"), status="in_progress")
    for piece in ("a\n", "b\n"):
        turn.call(_meta={"terminal_output_delta": {"data": piece}})
    assert turn.cards[0].progress == "a\nb\n"
    turn.call(status="completed", _meta={"terminal_exit": {"exit_code": 0}})
    assert turn.commands == [("ls", "success", "a\nb\n")]


def test_a_description_is_not_a_result():
    turn = Turn()
    turn.announce(title="look", status="pending", content=text("About to look"))
    turn.call(status="completed")
    turn.finish()
    assert [(card.state, card.result) for card in turn.cards] == [("success", None)]


def test_content_just_after_the_end_is_the_result():
    turn = Turn()
    turn.announce(title="look", status="completed")
    turn.say("Found it.")
    turn.call(content=text("a.txt"))
    turn.finish()
    assert [(card.state, card.result) for card in turn.cards] == [("success", "a.txt")]


@pytest.mark.parametrize(("late", "results"), [("a", ["a"]), ("a b", ["a", "a b"])])
def test_content_long_after_the_end_is_kept_once(late, results):
    turn = Turn()
    turn.announce(title="look", status="completed", content=text("a"))
    turn.wait()
    for _ in range(2):
        turn.call(status="completed", content=text(late))
    turn.call(status="in_progress")
    turn.finish()
    assert [card.result for card in turn.cards] == results


def test_an_id_that_is_used_again_is_another_call():
    turn = Turn()
    for result in "ab":
        turn.announce(toolCallId=1, **command("date"))
        turn.call(toolCallId=1, status="completed", rawOutput=result)
    assert turn.commands == [("date", "success", "a"), ("date", "success", "b")]


@pytest.mark.parametrize(
    ("pieces", "said"),
    [
        (["A sentence that ", "came in pieces.", "A sentence that came in pieces."], 1),
        (["A sentence that came in pieces."] * 2, 2),
    ],
)
def test_a_message_that_is_sent_again_whole_is_said_once(pieces, said):
    turn = Turn()
    for piece in pieces:
        turn.say(piece)
    assert turn.text == "A sentence that came in pieces." * said


def test_updates_that_are_empty_or_unknown_change_nothing():
    turn = Turn()
    for kind in ("agent_message_chunk", "tool_call", "plan", "user_message_chunk", "new", None):
        turn.update(kind, content=None, entries=3, _meta=[])
    assert (turn.finish(), turn.events) == (End("stop"), [End("stop")])


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"inputTokens": 10, "cachedReadTokens": 80, "totalTokens": 95}, (90, 5)),
        ({"inputTokens": 90, "cachedReadTokens": 80, "totalTokens": 95}, (90, 5)),
        ({"inputTokens": 90, "thoughtTokens": 3, "totalTokens": 95}, (90, 5)),
        ({"inputTokens": 90, "thoughtTokens": 3, "totalTokens": 98}, (90, 8)),
    ],
)
def test_no_token_is_counted_twice_or_left_out(counts, expected):
    turn = Turn()
    turn.finish(usage={"outputTokens": 5, **counts})
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == expected


@pytest.mark.parametrize(
    ("agent", "calls", "complete"), [("OpenCode", 1, False), ("OpenCode", 0, True), ("", 1, True)]
)
def test_usage_says_when_it_is_only_a_part(agent, calls, complete):
    turn = Turn(agent)
    for _ in range(calls):
        turn.announce(title="look", status="completed")
    turn.finish(usage={"inputTokens": 1})
    assert turn.usage.complete == complete
