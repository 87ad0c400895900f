"""What Google ADK, Strands and Microsoft's Agent Framework were recorded to send."""

import pytest

from tests.support.chat import Chat, blocks_in
from tests.support.stores import rows
from tests.support.wire import DATA, pick
from toolcards.store import schema

pytestmark = pytest.mark.parametrize("agent", ["adk", "strands", "microsoft"])


@pytest.fixture
def replay(launch, backend, agent):
    async def start(name):
        for run in (
            (DATA / f"recordings/ag-ui/{agent}-{name}.sse").read_bytes().split(b": next run")
        ):
            backend.send(run)
        return Chat(await launch({"api": "ag-ui"}))

    return start


@pytest.mark.parametrize("state", ["success", "failure"])
async def test_a_call(replay, state):
    reply = await (await replay(state)).say("Go")
    (card,) = reply.cards
    assert (card["state"], reply.error) == (state.replace("failure", "error"), None)
    assert card["result"][0] != '"'


@pytest.mark.parametrize("answer", ["yes", "no"])
async def test_an_approval_is_one_card_with_its_real_outcome(replay, answer):
    chat = await replay(f"approval-{answer}")
    assert "to: sam" in blocks_in((await chat.say("Go")).text)
    assert not (await chat.say(answer)).error
    (card,) = rows(chat.proxy.store, schema.cards)
    outcome = ("success", "allowed") if answer == "yes" else ("error", "denied")
    assert (card["name"], pick(card, "state", "approval")) == ("send", outcome)
    assert ("sent to sam" in card["result"]) == (answer == "yes")
