"""What real agents were recorded to send, in every view."""

import json

import pytest

from tests.fidelity.views import WAYS
from tests.support import pure
from tests.support.chat import Chat, states
from tests.support.wire import DATA, pick
from toolcards.model.events import End
from toolcards.protocols.acp.decoder import TurnDecoder

RECORDED = DATA / "recordings" / "backends"
APIS = {
    "hermes-responses": "responses",
    "pydantic-ai": "ag-ui",
    "agno": "ag-ui",
    "langgraph-ag-ui": "ag-ui",
    "langgraph": "langgraph",
}
TEXT = (
    "Let me check the first. That worked. Now the second. The first worked and the second failed."
)


def recorded(name):
    return (RECORDED / f"{name}.sse").read_bytes()


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("size", [7, 10**6])
def test_cards_are_anchored_and_true_however_the_bytes_are_cut(name, size):
    data = recorded(name)
    line = pure.pipeline(api=APIS[name])
    line.decoder.body_ended = True
    for at in range(0, len(data), size):
        line.feed(data[at : at + size])
    line.finish()
    ledger = line.choices[0].ledger
    assert (ledger.text.split(), line.end.failure) == (TEXT.split(), None)
    assert [(ledger.text[: c.anchor].split()[-1], c.state) for c in ledger.cards] == [
        ("first.", "success"),
        ("second.", "error"),
    ]
    assert all(card.input and card.result and card.result[0] != '"' for card in ledger.cards)


@pytest.mark.parametrize("name", APIS)
async def test_every_view_streamed_and_not(rig, name):
    client = await rig(APIS[name])
    status = [b'{"status": "success"}']
    client.backend.responder = lambda seen: status if seen.method == "GET" else [recorded(name)]
    for way in WAYS:
        reading = await client.ask(way)
        assert (reading.error, reading.calls) == (None, []), way
        assert "and the second failed." in reading.text, way
        if way.view in ("cards", "anthropic", "responses", "ai-sdk", "ag-ui"):
            assert len(reading.cards) == 2, way
            # pydantic-ai reports no usage, and a Messages reply has no way to say that.
            none = (0, 0) if way.view == "anthropic" else None
            assert reading.usage == (none if name == "pydantic-ai" else (30, 15)), way


@pytest.mark.parametrize("name", APIS)
def test_a_cut_is_no_success(name):
    data = recorded(name)
    stream = pure.run(
        [data[: data.rindex(b"\ndata:", 0, data.index(b"The first worked"))]], api=APIS[name]
    )
    assert (stream.error["code"], stream.done) == ("upstream_cut", False)


def test_a_command_that_hermes_held_is_not_green():
    assert states(pure.run([recorded("hermes-blocked")], api="responses")) == ["error"]


async def test_hermes_on_its_chat_wire(proxy, backend):
    backend.send(recorded("hermes-chat"))
    chat = Chat(proxy)
    reply = await chat.say("Check")
    assert [pick(card, "result", "outcome_known") for card in reply.cards] == [(None, False)] * 2
    await chat.say("Again")
    assert backend.messages == chat.messages[:-1]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("opencode", "read read:error bash bash:error bash:error task bash:interrupted"),
        ("claude", "Read Read:error Bash Bash:error Bash:error Agent Read Bash:error"),
    ],
)
def test_coding_agents(name, expected):
    lines = map(json.loads, (RECORDED / f"{name}.jsonl").read_text().splitlines())
    decoder, pipeline = TurnDecoder(), pure.pipeline().pipeline
    for message in (line["message"] for line in lines):
        if message.get("method") == "session/load":
            break
        if message.get("method") == "session/update":
            pipeline.feed(decoder.read(message))
    pipeline.feed([End()])
    cards = pipeline.choices[0].ledger.cards
    assert (
        " ".join(f"{card.name}:{card.state}".removesuffix(":success") for card in cards) == expected
    )
    assert all(card.input and "```" not in card.result for card in cards)
    assert (cards[2].result.split(), cards[4].result.strip()) == (
        ["first", "second"],
        "Exit code 3\nbroken",
    )
    assert [card.parent for card in cards if card.parent] == [cards[5].id] * (name == "claude")


@pytest.mark.parametrize(
    "file", [*(f"{name}.sse" for name in APIS), "opencode.jsonl", "claude.jsonl"]
)
def test_replay_reads_each_protocol(run, file):
    status, printed, _ = run("replay", "--jsonl", RECORDED / file)
    assert status == 0
    assert [json.loads(line)["state"] for line in printed.splitlines()] == ["success", "error"]
