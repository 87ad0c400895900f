"""Real LangGraph graphs, on their own server and behind the AG-UI adapter."""

import signal

import pytest

from tests.agents.test_approvals import assert_asks
from tests.agents.test_particulars import graph, with_agents
from tests.support.chat import states
from tests.support.proxy import until

both = with_agents("langgraph", "langgraph_agui")


@both
@pytest.mark.parametrize("prompt", ["typed", "plain"])
async def test_a_graph_that_takes_any_true_value_for_yes(agent, connect, prompt):
    chat = await graph(agent, connect, "confirm")
    for answer, says in (("no", "Not sent."), ("False", "Not sent."), ("yes", "sent to sam")):
        assert "Send it?" in (await chat.say(f"{prompt} {answer}")).text
        assert (await chat.say(answer)).text == says
    assert agent.ran == ["send sam"]


@both
async def test_approvals_per_call(agent, connect):
    chat = await graph(agent, connect, "per_call")
    assert_asks(await chat.say("do:send-mixed"), "sam")
    assert (await chat.say("yes")).text.strip() == "Done."
    first = await chat.say("do:send-two")
    allowed, refused = ("sam", "kim") if "sam" in first.text else ("kim", "sam")
    assert_asks(await chat.say("yes"), refused)
    assert sorted(states(await chat.say("no"))) == ["error", "success"]
    assert agent.ran == ["get_weather Oslo", "send sam", f"send {allowed}"]


@both
async def test_a_summary_is_no_reply(agent, connect):
    chat = await graph(agent, connect, "summary")
    await chat.say("alpha do:weather")
    assert (await chat.say("bravo do:think")).text == "Thought."
    assert "alpha" not in str(agent.model.messages)


@pytest.mark.parametrize(("answer", "ran"), [("yes", ["send sam"]), ("no", [])])
async def test_a_breakpoint(langgraph, connect, answer, ran):
    chat = await connect(langgraph, "paused")
    assert "breakpoint" in (await chat.say("do:send")).text
    assert ((await chat.say(answer)).error, langgraph.ran) == (None, ran)
    assert "tool" in dict(langgraph.model.transcript)


@pytest.mark.parametrize("how", ["cancel", "SIGTERM"])
async def test_a_run_that_its_server_ends_is_an_error(langgraph, connect, how):
    chat = await connect(langgraph)
    async with chat.open("do:slow") as live:
        await until(lambda: "wait" in langgraph.ran, 120)
        if how == "cancel":
            await chat.proxy.http.post(f"{langgraph.url}/runs/cancel", json={"status": "running"})
        else:
            langgraph.send_signal(signal.SIGTERM)
        reply = await live.rest()
    if how == "SIGTERM":
        langgraph.stop()
        langgraph.start()
    assert states(reply) == ["interrupted"]
    assert ("was cancelled" if how == "cancel" else "") in reply.error["message"]
