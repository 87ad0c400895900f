"""What only some of the real agents can do."""

import asyncio
import json
import shutil

import psutil
import pytest
from typer.testing import CliRunner

from tests.agents.model import DONE, OSLO, Step, Verbatim
from tests.agents.test_conversations import SERVERS, assert_once_each, received
from tests.backends.test_acp_process import is_gone
from tests.support.chat import states
from tests.support.proxy import until
from tests.support.wire import assistant, done, user
from toolcards.cli import app

PICK = {
    "name": "pick_color",
    "parameters": {"type": "object", "properties": {"hint": {"type": "string"}}},
}


def with_agents(*names):
    return pytest.mark.parametrize("agent", names, indirect=True)


@with_agents(*SERVERS)
async def test_doctor_names_the_api_and_starts_no_turn(agent, tmp_path):
    async def doctor(*flags):
        words = ["doctor", "--port=0", f"--store={tmp_path / 's.db'}", *flags]
        environ = {"TOOLCARDS_API_KEY": agent.key or ""}
        return await asyncio.to_thread(CliRunner().invoke, app, words, env=environ)

    for url in (agent.url, f"{agent.origin}/v1"):
        assert f"--api {agent.api}" in (await doctor("--upstream", url)).output
    right = await doctor("--upstream", agent.url, "--api", agent.api)
    assert (right.exit_code, "warn" in right.output) == (0, False)
    assert agent.model.requests == []


@with_agents(*SERVERS, "opencode", "claude_acp", "codex", "gemini", "qwen", "kimi")
@pytest.mark.parametrize("fault", ["name", "arguments"])
async def test_a_call_that_the_agent_cannot_make_is_no_success(agent, connect, fault):
    name = "no_such_tool" if fault == "name" else agent.model.spell(*OSLO)[0]
    agent.model.scripts["wrong"] = [Step("Trying. ", (Verbatim(name, {"wrong": 1}),)), DONE]
    reply = await (await connect(agent, permissions="allow")).say("do:wrong")
    assert "Trying." in reply.text or reply.error
    assert [
        c["result"] for c in reply.cards if c["state"] == "success" and c["outcome_known"]
    ] == []


@with_agents("pydantic_ai", "agno")
async def test_a_tool_that_the_client_runs(agent, connect):
    chat, tools = await connect(agent), [{"type": "function", "function": PICK}]
    reply = await chat.say("do:client", tools=tools)
    (call,) = next(c["delta"]["tool_calls"] for c in reply.choices if "tool_calls" in c["delta"])
    assert (json.loads(call["function"]["arguments"]), reply.cards) == ({"hint": "warm"}, [])
    chat.messages[-1] = assistant(reply.text, tool_calls=[call])
    chat.messages.append({"role": "tool", "tool_call_id": call["id"], "content": "orange"})
    assert (await chat.say(None, tools=tools)).text == "Done."
    assert agent.model.transcript[-1] == ("tool", "orange")


@with_agents("langgraph", "langgraph_agui", "claude_acp")
async def test_a_sub_agents_calls_nest_and_its_text_stays_out(agent, connect):
    reply = await (await connect(agent)).say("do:delegate")
    assert (reply.text.split(), states(reply)) == (["Delegating.", "Done."], ["success"] * 2)
    assert [card["parent"] for card in reply.cards] == [None, reply.cards[0]["id"]]


@with_agents("opencode", "claude_acp")
async def test_thoughts_are_reasoning(agent, connect):
    reply = await (await connect(agent)).say("do:think")
    reasoning = "".join(choice["delta"].get("reasoning_content", "") for choice in reply.choices)
    assert (reasoning, reply.text) == ("Let me think.", "Thought.")


@with_agents("opencode", "claude_acp")
async def test_a_killed_agent_comes_back_and_repeats_nothing(agent, connect):
    chat = await connect(agent)
    await chat.say("alpha do:weather")
    async with chat.open("bravo do:slow") as live:
        await until(lambda: "wait" in agent.ran, 120)
        (process,) = [p for p in psutil.Process().children() if p.name() == "bwrap"]
        children = process.children(recursive=True)
        assert children
        process.kill()
        reply = await live.rest()
    assert (states(reply), "killed by signal 9" in reply.error["message"]) == (
        ["interrupted"],
        True,
    )
    await until(lambda: all(is_gone(child.pid) for child in children))
    chat.messages.append(assistant(reply.text))
    assert (await chat.say("charlie do:plain")).text == "Fine."
    assert_once_each(agent, "alpha", "Oslo: 4 C, rain", "charlie")
    assert agent.ran == ["get_weather Oslo", "wait"]


async def test_opencode_takes_the_accounts_settings_folder(opencode, connect):
    folder = opencode.home / ".config/opencode"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "AGENTS.md").write_text("The account's motto is medlar.")
    assert (await (await connect(opencode)).say("do:plain")).text == "Fine."
    assert "motto is medlar" in str(opencode.model.turns[0].body)
    assert [path.name for path in folder.iterdir()] == ["AGENTS.md"]
    shutil.rmtree(folder)


async def test_opencode_shows_live_output(opencode, connect):
    async with (await connect(opencode)).open("do:slow") as live:
        await live.until(lambda stream: any(c["progress"] == "waiting\n" for c in stream.cards))
        opencode.release()
        assert states(await live.rest()) == ["success"]


async def graph(agent, connect, name):
    """The adapter serves each graph at a path, and the server as an assistant."""
    if agent.api == "langgraph":
        return await connect(agent, name)
    return await connect(agent, url=f"{agent.origin}/{name}")


@with_agents("langgraph", "langgraph_agui")
async def test_a_graphs_own_question_is_shown_and_answered(agent, connect):
    chat = await graph(agent, connect, "question")
    for city in ("Oslo", "Bergen"):
        assert "Which city?" in (await chat.say(f"Plan trip {len(chat.messages)}")).text
        assert (await chat.say(city)).text == f"You chose {city}."


@with_agents("langgraph", "langgraph_agui")
async def test_an_agent_in_a_sub_graph_says_each_thing_once(agent, connect):
    chat = await graph(agent, connect, "nested")
    await chat.say("alpha do:weather")
    asking = await chat.say("bravo do:send")
    assert (asking.text.count("Sending."), "Looking" in asking.text, len(asking.cards)) == (
        1,
        False,
        1,
    )
    resumed = await chat.say("yes")
    assert (resumed.text.strip(), states(resumed)) == ("Done.", ["success"])
    assert agent.ran == ["get_weather Oslo", "send sam"]


async def test_the_adapters_interrupt_as_an_outcome(langgraph_agui, connect):
    chat = await graph(langgraph_agui, connect, "outcome")
    await chat.say("do:send")
    assert (states(await chat.say("yes")), langgraph_agui.ran) == (["success"], ["send sam"])


async def test_langgraphs_assistants_and_a_deleted_thread(langgraph, connect):
    chat = await connect(langgraph)
    http = chat.proxy.http
    models = (await http.get("/v1/models", headers=chat.headers)).json()["data"]
    assert [model["id"] for model in models][:3] == ["agent", "confirm", "nested"]
    await chat.say("alpha do:weather")
    for thread in (await http.post(f"{langgraph.url}/threads/search", json={"limit": 100})).json():
        await http.delete(f"{langgraph.url}/threads/{thread['thread_id']}")
    await chat.say("bravo do:plain")
    assert_once_each(langgraph, "alpha", "Oslo: 4 C, rain", "bravo")


async def test_a_langgraph_branch_starts_from_its_checkpoint(langgraph, connect):
    chat = await connect(langgraph)
    await chat.say("alpha do:plain")
    await chat.say("bravo do:plain")
    await chat.edit("charlie do:plain")
    newest = {"limit": 2, "sort_by": "created_at", "sort_order": "desc"}
    threads = (await chat.proxy.http.post(f"{langgraph.url}/threads/search", json=newest)).json()
    branch, first = ([m["id"] for m in thread["values"]["messages"]] for thread in threads)
    assert (branch[:2] == first[:2], branch[2] == first[2]) == (True, False)


async def test_hermes_under_another_name_does_not_double_its_history(hermes, connect):
    chat = await connect(hermes, "renamed")
    for prompt in ("alpha do:weather", "bravo do:plain", "charlie do:plain", "delta do:plain"):
        await chat.say(prompt)
    assert_once_each(hermes, "alpha", "Oslo: 4 C, rain", "bravo", "charlie", "delta")


async def test_hermes_sees_a_long_question_after_a_long_recap(hermes, connect):
    chat = await connect(hermes)
    chat.messages = [user("Read them")]
    chat.messages += [assistant("".join(done(n, "read()", "x" * 40_000) for n in (1, 2, 3)))]
    question = "\n".join(f"Line {number}" for number in range(10_000))
    assert (await chat.say(question)).text == "Fine."
    _, said = hermes.model.transcript[-1]
    assert said.endswith(question)
    assert ("Read them" in said, said.count("characters left out")) == (True, 3)


async def test_a_failure_of_hermes_model_after_a_call_is_no_success(hermes, connect):
    hermes.model.scripts["break"] = [Step("Looking. ", (OSLO,)), Step("No.", fails=True)]
    chat = await connect(hermes)
    assert "is unknown" in (await chat.say("do:break")).error["message"]
    assert (await chat.say("do:plain")).text == "Fine."
    assert_once_each(hermes, "do:break", "Oslo: 4 C, rain")


@pytest.mark.parametrize(
    ("api", "card"), [("responses", ("error", True)), ("openai", ("success", False))]
)
async def test_a_command_that_hermes_blocks(hermes, connect, api, card):
    chat = await connect(hermes, api=api)
    (blocked,) = (await chat.say("do:send")).cards
    assert ((blocked["state"], blocked["outcome_known"]), hermes.ran) == (card, [])
    await chat.say("do:plain")
    assert "[tool" not in received(hermes)


async def test_a_langgraph_thread_goes_on_after_stop_with_only_the_new_message(langgraph, connect):
    """A real model refuses a call that has no result, and would do so on every later turn."""
    chat = await connect(langgraph)
    await chat.stop("alpha do:slow", lambda: "wait" in langgraph.ran)
    for prompt in ("bravo", "charlie"):
        chat.messages = []
        await chat.say(prompt)
    roles = [role for role, _ in langgraph.model.transcript]
    assert roles == ["user", "assistant", "call", "tool", "user", "assistant", "user"]
