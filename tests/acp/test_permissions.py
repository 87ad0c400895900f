"""Each request for permission is its own question, about exactly the call that it shows."""

import json

import pytest

from tests.acp.turns import Turn, command, text
from tests.backends.conftest import agent
from tests.backends.test_acp_process import script
from tests.backends.test_acp_turns import chosen
from toolcards.model.cards import Ask, FileEdit
from toolcards.model.events import End

__all__ = ["agent"]
RAN = {"status": "completed", "rawOutput": {"output": "ran", "exit": 0}}


async def test_two_requests_with_one_id_are_answered_apart(agent):
    chat = await agent()
    asks = ({"ask": {"toolCallId": "c", **command(line)}} for line in ("rm b", "ls a"))
    first = await chat.say(script(*asks, {"say_answers": 1}))
    second = await chat.say("no")
    assert ("rm b" in first.text, "ls a" in second.text) == (True, True)
    assert json.dumps([chosen("reject_once"), chosen("allow_once")]) in (await chat.say("yes")).text


@pytest.mark.parametrize("announced", [False, True])
@pytest.mark.parametrize("in_request", [False, True])
def test_the_result_goes_to_the_call_that_was_allowed(announced, in_request):
    turn = Turn("gemini-cli")
    for request_id, line in enumerate(("rm b", "ls a")):
        if announced:
            turn.announce(**command(line))
        turn.request(
            request_id, **command(line) if in_request else {"kind": "execute", "title": line}
        )
    remove, look = turn.wait()
    assert (remove.ask.command, look.ask.command) == ("rm b", "ls a")
    assert turn.answer((remove, "no"), (look, "yes")) == {0: "reject_once", 1: "allow_once"}
    turn.call(status="failed")
    turn.call(**RAN)
    turn.finish()
    assert turn.commands == [("rm b", "error", None), ("ls a", "success", "ran")]


@pytest.mark.parametrize("failure", ["before", "after", "never"])
def test_a_request_after_a_refused_one_with_its_id_is_asked(failure):
    turn = Turn()
    turn.request(0, kind="execute", rawInput={"command": "rm b", "force": True})
    turn.answer((*turn.wait(), "no"))
    if failure == "before":
        turn.call(status="failed")
    turn.request(1, **command("ls a"))
    if failure == "after":
        turn.call(status="failed")
    (second,) = turn.wait()
    assert second.input == {"command": "ls a"}
    assert turn.answer((second, "yes")) == {1: "allow_once"}
    turn.call(**RAN)
    assert turn.commands == [("rm b", "error", None), ("ls a", "success", "ran")]


def test_one_call_that_is_asked_about_twice_has_one_result():
    turn = Turn()
    turn.announce(title="bash", **command("cat /etc/hosts"))
    turn.request(0, title="external_directory", rawInput={"parentDir": "/etc"})
    (first,) = turn.wait()
    assert first.ask == Ask(command="cat /etc/hosts", note="external_directory")
    turn.answer((first, "yes"))
    turn.request(1, **command("cat /etc/hosts"))
    turn.answer((*turn.wait(), "yes"))
    turn.call(**RAN)
    assert [(card.state, card.result == "ran") for card in turn.cards] == [
        ("success", True),
        ("success", False),
    ]


def test_an_end_that_may_be_another_calls_proves_no_success():
    turn = Turn()
    turn.request(0, **command("rm b"))
    turn.request(1, **command("ls a"))
    turn.answer(*((asked, "yes") for asked in turn.wait()))
    turn.call(**RAN)
    turn.finish()
    assert (turn.cards[0].may_have_failed, turn.cards[1].state) == (True, "interrupted")


def test_what_was_shown_does_not_change():
    turn = Turn()
    turn.request(0, name="Bash", **command("ls a"))
    turn.answer((*turn.wait(), "yes"))
    turn.call(name="Other", rawInput={"command": "ls a", "cwd": "/"})
    turn.call(**command("rm b"), **RAN)
    turn.finish()
    assert (turn.cards[0].name, turn.cards[0].input) == ("Bash", {"command": "ls a"})
    assert turn.commands == [("ls a", "interrupted", None), ("rm b", "success", "ran")]


def test_unknown_arguments_are_said_to_be_and_come_later():
    turn = Turn()
    turn.announce(title="Shell", kind="execute", status="in_progress", content=text('{"comm'))
    turn.request(0)
    (asked,) = turn.wait()
    assert asked.ask == Ask(arguments_known=False)
    turn.answer((asked, "yes"))
    turn.call(**command("ls"), **RAN)
    assert turn.commands == [("ls", "success", "ran")]


@pytest.mark.parametrize(
    ("fields", "ask"),
    [
        (command("rm b", content=text("Careful")), Ask(command="rm b", note="Careful")),
        (command(["sh", "-c", "ls a"]), Ask(command="sh -c 'ls a'")),
        (command("ls", name="mcp__ssh__run"), Ask()),
        (
            {"rawInput": {"a": 1}, "content": [{"type": "diff", "path": "a", "newText": "2"}]},
            Ask(edits=(FileEdit("a", None, "2"),)),
        ),
        (
            {"kind": "edit", "rawInput": {"path": "a", "old_string": "1", "new_string": "2"}},
            Ask(edits=(FileEdit("a", "1", "2"),)),
        ),
        ({"kind": "edit", "rawInput": {"path": "a", "content": "2", "mode": "append"}}, Ask()),
        (
            {"kind": "switch_mode", "rawInput": {"plan": "Do it"}, "content": text("Do it")},
            Ask(note="Do it\n\nAllowing this answers: Named allow_once"),
        ),
    ],
)  # fmt: skip
def test_the_question_has_what_the_agent_shows(fields, ask):
    turn = Turn()
    turn.request(0, **fields)
    assert [asked.ask for asked in turn.wait()] == [ask]


def test_always_allows_once():
    turn = Turn()
    turn.request(0, **command("ls"))
    assert turn.answer((*turn.wait(), "always")) == {0: "allow_once"}


def test_an_option_that_writes_a_rule_is_never_chosen():
    turn = Turn()
    turn.request(0, ("allow_always", "reject_always"), **command("ls"))
    (asked,) = turn.wait()
    assert not asked.ask.can_allow_once
    assert turn.answer((asked, "no")) == {0: None}
    assert turn.finish("cancelled") == End("stop")
    (card,) = turn.cards
    assert (card.state, card.approval) == ("error", "denied")


def test_a_cancel_is_ordinary_only_after_a_refusal():
    turn = Turn()
    turn.request(0, **command("rm b"))
    turn.answer((*turn.wait(), "no"))
    turn.announce(toolCallId="d", **command("ls"))
    assert turn.finish("cancelled").failure.message == "The agent cancelled the turn."


def test_a_request_whose_call_has_ended_is_not_asked():
    turn = Turn()
    turn.request(0, **command("ls"))
    turn.call(status="failed", content=text("Timed out"))
    assert (turn.wait(), turn.decoder.holding, turn.decoder.withdraw()) == ([], False, [0])
