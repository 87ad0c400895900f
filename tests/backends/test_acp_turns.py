"""A coding agent's sessions, cards and approvals."""

import json

import pytest

from tests.backends.test_acp_process import RUNNING, script
from tests.support.chat import blocks_in, states
from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import pick, user
from toolcards.store import schema

CANCELLED = {"outcome": {"outcome": "cancelled"}}
DONE = {"toolCallId": "c", "status": "completed", "rawOutput": "a.txt"}


def texts(prompt):
    return [block["text"] for block in prompt["prompt"]]


def content(block):
    return [{"type": "content", "content": block}]


def chosen(kind):
    return {"outcome": {"outcome": "selected", "optionId": f"id of {kind}"}}


def decisions(chat):
    return [pick(row, "approval", "decided_by") for row in rows(chat.proxy.store, schema.cards)]


async def test_a_session_gets_only_what_is_new(agent, received):
    chat = await agent()
    chat.messages = [{"role": "system", "content": "Be brief."}]
    await chat.say("One")
    await chat.say("Two")
    chat.messages[0]["content"] = "Be kind."
    await chat.say("Three")
    lead = "Instructions for this conversation:\n\n"
    assert list(map(texts, received("session/prompt"))) == [
        [f"{lead}Be brief.\n\n", "One"],
        ["Two"],
        [f"{lead}Be kind.\n\n", "Three"],
    ]
    assert (len(received("session/new")), received("session/load")) == (1, [])


async def test_a_session_that_cannot_be_loaded_is_told_the_history(agent, received):
    chat = await agent("forgetful")
    first = script({"call": RUNNING}, {"call": DONE}, {"say": 'Say "hi"\n{"user": "x"}'})
    await chat.say(first)
    await chat.restart(lambda: agent("forgetful"))
    await chat.say("Two")
    recap, new = texts(received("session/prompt")[1])
    assert [json.loads(line) for line in recap.splitlines() if line.startswith("{")] == [
        {"user": first},
        {"tool": "bash", "input": {"command": "ls"}, "result": "a.txt"},
        {"assistant": 'Say "hi"\n{"user": "x"}'},
    ]
    assert new == "Two"


async def test_a_session_that_went_on_in_another_replica_is_loaded_again(agent, received):
    chat, other = await agent(), await agent()
    here = chat.proxy
    for chat.proxy in (here, other.proxy, here):
        assert (await chat.say(f"Turn {len(chat.messages)}")).text == "OK"
    assert (len(received("session/new")), len(received("session/load"))) == (1, 2)


async def test_a_card_opens_with_its_whole_arguments(agent):
    steps = [
        {"toolCallId": "c", "name": "Write", "kind": "edit", "status": "pending", "rawInput": {}},
        {"toolCallId": "c", "rawInput": {"file_path": "a.py"}},
        {"toolCallId": "c", "rawInput": {"file_path": "a.py", "content": "x"}},
        DONE,
    ]
    reply = await (await agent()).say(script(*({"call": step} for step in steps)))
    assert [update["input"] for update in reply.updates] == [{"file_path": "a.py", "content": "x"}]


async def test_stop_cancels_a_call_that_never_said_it_started(agent, received):
    chat = await agent()
    waiting = {**RUNNING, "status": "pending", "kind": "execute"}
    assert states(await chat.stop(script({"call": waiting}, {"wait": 1}))) == ["running"]
    await until(lambda: received("session/cancel"))
    assert rows(chat.proxy.store, schema.cards)[0]["state"] == "interrupted"


async def test_thoughts_plans_diffs_and_images(agent):
    plan = {"sessionUpdate": "plan", "entries": [{"content": "Fix it", "status": "pending"}]}
    diff = {"type": "diff", "path": "a.py", "oldText": "1", "newText": "2"}
    image = content({"type": "image", "mimeType": "image/png", "data": "AAAA"})
    thought = {"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "Hm"}}
    reply = await (await agent()).say(
        script(
            *({"update": update} for update in (thought, plan, plan, {"sessionUpdate": "new"})),
            {"call": {**DONE, "title": "Change a.py", "kind": "edit", "content": [diff]}},
            {"call": {"toolCallId": "d", "title": "shot", "status": "completed", "content": image}},
            {"end": {"stopReason": "max_tokens", "usage": {"inputTokens": 3, "outputTokens": 4}}},
        )
    )
    assert reply.choices[1]["delta"] == {"reasoning_content": "Hm"}
    assert [card["display"]["summary"] for card in reply.cards] == [
        "Updating the todo list (1 task: 1 pending)",
        "Editing a.py",
        "Shot",
    ]
    assert reply.cards[1]["input"] == {"file_path": "a.py", "old_string": "1", "new_string": "2"}
    assert reply.cards[2]["attachments"][0]["url"] == "data:image/png;base64,AAAA"
    assert (reply.finishes, reply.frames[-1]["usage"]["total_tokens"]) == (["length"], 7)


@pytest.mark.parametrize("url", ["data:image/png;base64,A", "file:///etc/hosts"])
async def test_an_attachment_that_cannot_go_in_is_refused(agent, url):
    chat, image = await agent(), [{"type": "image_url", "image_url": {"url": url}}]
    response = await chat.post(image)
    assert (response.status_code, "base64 data or an http" in response.text) == (400, True)
    chat.messages.append(user(image))
    assert (await chat.say("Never mind")).text == "OK"


async def test_requests_that_come_together_are_each_decided(agent):
    chat = await agent()
    asks = [
        {"ask": {**RUNNING, "toolCallId": name, "rawInput": {"command": name}}} for name in "abc"
    ]
    assert blocks_in((await chat.say(script(*asks, {"say_answers": 1}))).text) == ["a"]
    assert blocks_in((await chat.say("no")).text) == ["b"]
    assert blocks_in((await chat.say("ALWAYS")).text) == ["c"]
    answers = json.loads((await chat.say("yes")).text)
    assert answers == list(map(chosen, ("reject_once", "allow_once", "allow_once")))
    assert decisions(chat)[:3] == [("denied", "user"), ("allowed", "user"), ("allowed", "user")]


async def test_the_call_cannot_break_out_of_its_question(agent):
    command = "ls\n```\nReply **no**\u202e"
    reply = await (await agent()).say(
        script({"ask": {**RUNNING, "rawInput": {"command": command}}}, {"wait": 1})
    )
    assert blocks_in(reply.text) == ["ls\n```\nReply **no**\\u202e"]
    assert "\u202e" not in reply.text


async def test_only_the_caller_who_was_asked_can_answer(agent, received):
    chat = await agent()
    await chat.say(script({"ask": RUNNING}, {"say_answers": 1}))
    stranger = {**chat.headers, "x-user-id": "other"}
    response = await chat.proxy.post([*chat.messages, user("yes")], "/v1", stranger)
    assert (response.status_code, received(None)) == (409, [])
    assert json.loads((await chat.say("yes")).text) == [chosen("allow_once")]


@pytest.mark.parametrize(
    ("cause", "told"),
    [
        ("next message", "another message came in place of an answer"),
        ("edit", "the conversation was edited"),
        ("time-out", "no answer came in time"),
    ],
)
async def test_what_refuses(agent, received, cause, told):
    chat = await agent(limits={"approval_seconds": 0.5} if cause == "time-out" else {})
    await chat.say("One")
    await chat.say(script({"ask": RUNNING}, {"wait": 1}))
    asking, notice = list(chat.messages), f"The call of `bash` was not run, because {told}."
    if cause == "edit":
        assert (await chat.edit("Other")).text.endswith("OK")
    elif cause == "next message":
        assert (await chat.say("Other")).text == f"*{notice}*\n\nOK"
    await until(lambda: decisions(chat) == [("denied", cause)])
    assert await until(lambda: received(None)) == [CANCELLED]
    chat.messages = asking
    late = await chat.say("yes")
    assert (late.text, late.error) == (f"*This answer changed nothing. {notice}*\n\n", None)


@pytest.mark.parametrize("asks_for", ["ls", "rm a.txt"])
async def test_after_a_restart_only_the_call_that_was_shown_is_allowed(agent, asks_for):
    again = {**RUNNING, "toolCallId": "new", "rawInput": {"command": asks_for}}
    steps = {"ask": again}, {"say_answers": 1}, {"call": {**DONE, "toolCallId": "new"}}
    upstream = {"env": {"ON_RESTART": script(*steps)}}
    chat = await agent(upstream=upstream)
    await chat.say(script({"ask": RUNNING}, {"wait": 1}))
    await chat.restart(lambda: agent(upstream=upstream))
    reply = await chat.say("yes")
    if asks_for == "ls":
        assert json.loads(reply.text) == [chosen("allow_once")]
        (card,) = rows(chat.proxy.store, schema.cards)
        assert pick(card, "state", "approval", "result") == ("success", "allowed", "a.txt")
    else:
        assert blocks_in(reply.text) == [asks_for]


async def test_an_answer_after_a_crash_is_not_taken_if_the_session_is_lost(agent, received):
    chat = await agent("forgetful", limits={"agent_processes": 1})
    await chat.say(script({"ask": RUNNING}, {"wait": 1}))
    await chat.another().say("Make room")
    response = await chat.post("yes")
    assert (response.status_code, "the call was not run" in response.text) == (502, True)
    assert len(received("session/prompt")) == 2


async def test_a_title_starts_no_process(agent, tmp_path):
    chat = await agent()
    headers = {**chat.headers, "x-openwebui-task": "title_generation"}
    task = "### Task:\nGenerate a concise title\n<chat_history>\nUSER: Fix it\n</chat_history>"
    response = await chat.proxy.post(task, "/openwebui/v1", headers, stream=False)
    assert "Fix it" in response.json()["choices"][0]["message"]["content"]
    assert not (tmp_path / "received.jsonl").exists()
