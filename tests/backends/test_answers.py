"""Answers that come twice, astray, or without the question that they answer."""

import json

import pytest

from tests.backends.test_acp_process import RUNNING, script
from tests.backends.test_acp_turns import CANCELLED, chosen, decisions
from tests.support.chat import KEY, Chat, blocks_in
from tests.support.proxy import until
from tests.support.wire import assistant, user
from tests.viewer import agent as asker

ASK = script({"ask": RUNNING}, {"say_answers": 1})
ASK_TWO = script(
    *({"ask": {**RUNNING, "toolCallId": name, "rawInput": {"command": name}}} for name in "ab"),
    {"say_answers": 1},
)


@pytest.mark.parametrize("between", [[], [assistant("Network error")]])
async def test_a_repeated_yes_does_not_allow_a_call_that_was_never_shown(agent, between):
    chat = await agent()
    await chat.say(ASK_TWO)
    chat.messages += [user("yes"), *between]
    assert blocks_in((await chat.say("yes")).text) == ["b"]
    assert json.loads((await chat.say("no")).text) == [chosen("allow_once"), chosen("reject_once")]


async def test_an_answer_that_got_no_reply_can_be_given_again(agent, received):
    chat = await agent()
    await chat.say(ASK)
    chat.messages.append(user("yes"))
    assert json.loads((await chat.say("no")).text) == [chosen("reject_once")]
    assert (await chat.say("Next")).text == "OK"
    assert len(received("session/new")) == 1


@pytest.mark.parametrize("astray", ["model", "conversation"])
async def test_an_answer_that_cannot_resume_the_turn_is_not_spent(agent, astray):
    chat = await agent(upstream={"models": ["m", "other"]})
    await chat.say(ASK)
    other = chat.another()
    other.messages = chat.messages
    if astray == "model":
        other.headers, other.model = chat.headers, "other"
    assert (await other.post("yes")).status_code == 409
    assert decisions(chat) == [("asked", None)]
    assert json.loads((await chat.say("yes")).text) == [chosen("allow_once")]


async def test_a_caller_who_sends_only_the_new_message(agent, received):
    chat = await agent()
    await chat.say(ASK)
    chat.messages = []
    assert (await chat.post("yes")).status_code == 409
    assert (await chat.say("Other")).text == "OK"
    await until(lambda: decisions(chat) == [("denied", "next message")])
    assert received(None) == [CANCELLED]
    assert len(received("session/new")) == 1


async def test_a_message_to_another_upstream_refuses(launch, agent):
    chat = await agent()
    await chat.say(ASK)
    chat.proxy = await launch({}, {"TOOLCARDS_CLIENT_KEYS": KEY})
    await chat.say("Other")
    await until(lambda: decisions(chat) == [("denied", "next message")])


@pytest.mark.parametrize("answer", [[], [user("yes")]])
async def test_a_history_without_the_resumed_reply_has_the_calls_outcome(launch, backend, answer):
    backend.responder = asker.respond
    chat = Chat(await launch(asker.UPSTREAM))
    await chat.say("run ls")
    await chat.post("yes")
    chat.messages += answer
    await chat.say("Go on")
    results = [message["content"] for message in backend.messages if message["role"] == "tool"]
    assert (results, asker.answers(backend)) == (["Ran"], [[True]])
