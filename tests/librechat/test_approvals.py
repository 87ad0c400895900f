"""Typed approvals, with a scripted AG-UI agent."""

import asyncio
import json

import pytest

from tests.librechat.client import (
    RED,
    as_history,
    asking,
    calls_in,
    names_in,
    nth_call,
    result_of,
    start_call,
    text_of,
)
from tests.support.backend import CUT
from tests.support.chat import blocks_in
from tests.support.wire import assistant, frame, user
from toolcards.clients.librechat import holdback
from toolcards.model.answers import HEADING
from toolcards.model.cards import INTERRUPTED, REFUSED
from toolcards.model.request import RequestError
from toolcards.protocols.encoder import WAITING
from toolcards.protocols.questions import BREAK
from toolcards.runs.runs import Runs

PROMPT = "Reply **yes**, **always** or **no**."
STARTED, FINISHED = frame({"type": "RUN_STARTED"}), frame({"type": "RUN_FINISHED"})


def say(text):
    return frame({"type": "TEXT_MESSAGE_CHUNK", "messageId": text, "delta": text})


def call(name, **arguments):
    return b"".join(
        frame({"type": f"TOOL_CALL_{kind}", "toolCallId": name, **fields})
        for kind, fields in [
            ("START", {"toolCallName": name}),
            ("ARGS", {"delta": json.dumps(arguments)}),
            ("END", {}),
        ]
    )


def result(name, content):
    return frame({"type": "TOOL_CALL_RESULT", "toolCallId": name, "content": content})


def ask(*names):
    interrupts = [{"id": name, "reason": "tool_call", "toolCallId": name} for name in names]
    outcome = {"type": "interrupt", "interrupts": interrupts}
    return frame({"type": "RUN_FINISHED", "outcome": outcome})


def options(message_id):
    return asking("look", "send", "wipe", message_id=message_id)


@pytest.fixture
async def proxy(launch, monkeypatch):
    monkeypatch.setattr(holdback, "HOLD_SECONDS", 60)
    return await launch({"api": "ag-ui", "models": ["m"]})


@pytest.mark.parametrize(("answer", "shown"), [("yes", "Sent"), ("No.", RED + REFUSED)])
async def test_the_waiting_card_is_left_out_and_the_next_reply_has_its_outcome(
    proxy, backend, answer, shown
):
    looked = call("look"), result("look", "Found")
    backend.send(STARTED, *looked, say("So."), call("send", to="sam"), say("May I?"), ask("send"))
    first = await proxy.chat(**options("m1"))
    assert names_in(first) == ["look"]
    assert "May I?" in first.text and first.text.endswith(PROMPT)
    assert blocks_in(first.text) == ["to: sam"]

    history = [user("Hi"), *as_history(first, ["Found"]), user(answer)]
    backend.send(STARTED, *[result("send", "Sent")] * (answer == "yes"), say("Done."), FINISHED)
    second = await proxy.chat(history, **options("m2"))
    assert (names_in(second), second.text.strip()) == (["send"], "Done.")
    assert await result_of(proxy, calls_in(second)[0]) == shown
    assert backend.requests[1].body["resume"][0]["payload"]["approved"] is (answer == "yes")

    for message_id in ("m2", "regenerated"):
        again = await proxy.chat(history, **options(message_id))
        assert "This answer changed nothing." in again.text
    assert len(backend.requests) == 2

    backend.send(STARTED, say("Fine."), FINISHED)
    await proxy.chat([*history, *as_history(second, [shown]), user("Next")], **options("m3"))
    assert [m["content"] for m in backend.messages if m["role"] == "user"] == ["Hi", "Next"]
    assert b"Allow this call" not in backend.requests[-1].raw
    assert len({seen.body["threadId"] for seen in backend.requests}) == 1


async def test_several_calls_are_asked_in_turn_and_all_come_as_cards(proxy, backend):
    backend.send(STARTED, call("look"), call("send"), call("wipe"), ask("send", "wipe"))
    history = [user("Hi")]
    for name, answer in (("send", "yes"), ("wipe", "no")):
        question = await proxy.chat(history, **options(name))
        assert (calls_in(question), question.finishes) == ([], ["stop"])
        assert f"{HEADING} `{name}`" in question.text
        history += [assistant(question.text), user(answer)]
    backend.send(STARTED, result("look", "Found"), result("send", "Sent"), FINISHED)
    cards = calls_in(await proxy.chat(history, **options("m3")))
    assert [await result_of(proxy, card) for card in cards] == ["Found", "Sent", RED + REFUSED]


async def test_a_card_that_was_shown_before_its_call_asked_is_settled(proxy, backend, monkeypatch):
    monkeypatch.setattr(holdback, "HOLD_SECONDS", 0.01)
    go_on = asyncio.Event()
    backend.send(STARTED, call("send"), say("Wait."), go_on, ask("send"))
    async with proxy.open(**options("m1")) as live:
        waiting = await start_call(proxy, await nth_call(live, 1))
        await live.until(lambda stream: "Wait." in stream.text)
        go_on.set()
        assert await text_of(waiting) == RED + WAITING
        assert (await live.rest()).text.endswith(PROMPT)


async def test_a_failure_lets_out_what_was_held(proxy, backend):
    backend.send(STARTED, call("look"), say("Then"), CUT)
    stream = await proxy.chat(**options("m1"))
    assert (stream.text.strip(), stream.error["code"]) == ("Then", "upstream_cut")
    assert await result_of(proxy, calls_in(stream)[0]) == RED + INTERRUPTED


async def test_the_question_is_a_part_of_its_own_that_librechat_does_not_rewrite(proxy, backend):
    command = "echo '```` $5' $\\ce{a}$ `id` <think>"
    backend.send(STARTED, say("<think>```\nHm"), call("send", command=command), ask("send"))
    thought = await proxy.chat(**options("m1"))
    assert thought.text.startswith("**Allow this call?**")
    backend.send(STARTED, say("```\nopen"), call("send", command=command), ask("send"))
    stream = await proxy.chat(**options("m2"))
    deltas = [choice["delta"] for choice in stream.choices]
    after = deltas[deltas.index({"reasoning_content": " "}) :]
    (block,) = blocks_in("".join(delta.get("content", "") for delta in after))
    assert block.replace(BREAK, "") == command
    assert "$\\ce" not in block and "`id`" in block


async def test_an_answer_that_could_not_be_recorded_may_be_retried(proxy, backend, monkeypatch):
    async def refuse(*_):
        raise RequestError(503, "store_unavailable", "Answer again.")

    backend.send(STARTED, call("send"), ask("send"))
    history = [user("Hi"), assistant((await proxy.chat(**options("m1"))).text), user("yes")]
    with monkeypatch.context() as failing:
        failing.setattr(Runs, "answer", refuse)
        assert (await proxy.post(history, **options("m2"))).status_code == 503
    backend.send(STARTED, result("send", "Sent"), FINISHED)
    assert names_in(await proxy.chat(history, **options("m2"))) == ["send"]
