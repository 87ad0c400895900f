"""What live output, sub-agents and files may cost, and where they must not go. Over sockets."""

import json
import tracemalloc

import pytest

from tests.openwebui.agent import ag_ui_call, ag_ui_result, ag_ui_run, attached, call, event
from tests.openwebui.test_wire import items
from tests.support import wire
from tests.support.backend import HANG, saying
from tests.support.proxy import until
from tests.support.stores import rows
from toolcards.model.ledger import PROGRESS_CHARS
from toolcards.model.limits import MIB
from toolcards.store import schema, writes


@pytest.mark.parametrize("base", ["/v1", "/openwebui/v1"])
@pytest.mark.slow
async def test_100_mb_of_live_output_costs_no_memory_writes_or_frames_to_match(
    proxy, backend, monkeypatch, base
):
    save, written = writes.save, []

    def counting(connection, replies, cards):
        written.extend(len(row.card.progress or "") for row in cards)
        save(connection, replies, cards)

    def printing(_):
        yield wire.ROLE
        for number in range(2000):
            yield call("1", "cat", "running", progress=f"{'x' * 50_000}\nline {number}")
        yield from saying(call("1", "cat", "success", result="Printed."))[1:]

    monkeypatch.setattr(writes, "save", counting)
    backend.responder = printing
    tracemalloc.start()
    try:
        stream = await proxy.chat(base=base)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 25 * MIB
    assert b"line " in stream.raw
    assert len(stream.frames) < 500
    assert max(len(json.dumps(frame)) for frame in stream.frames) < 2 * PROGRESS_CHARS
    assert 0 < len(written) < 100
    assert max(written) <= PROGRESS_CHARS
    (card,) = rows(proxy.store, schema.cards)
    assert wire.pick(card, "result", "progress") == ("Printed.", None)


@pytest.mark.parametrize("history", ["inline", "native"])
@pytest.mark.parametrize("stopped", [False, True])
async def test_only_a_stopped_call_has_live_output_in_history(launch, backend, history, stopped):
    proxy = await launch({"history": history})
    ending = HANG if stopped else call("1", "make", "success", result="Built.")
    backend.say("So.", *(call("1", "make", "running", progress=p) for p in ("", "LIVE")), ending)
    async with proxy.open() as live:
        await live.until(lambda stream: b"LIVE" in stream.raw)
        if not stopped:
            await live.rest()
    await until(lambda: [r for r in rows(proxy.store, schema.replies) if r["state"] != "open"])
    await proxy.chat([wire.user("Hi"), wire.assistant("So."), wire.user("And?")])
    sent = json.dumps(backend.messages)
    assert ("make" in sent, "LIVE" in sent) == (True, stopped)


@pytest.mark.parametrize("base", ["/v1", "/openwebui/v1", "/openwebui-legacy/v1", "/markdown/v1"])
async def test_a_sub_agents_text_stays_out_of_the_reply_and_the_history(launch, backend, base):
    proxy = await launch({"api": "ag-ui", "models": ["m"]})
    inner = {"subagentRunId": "s"}
    steps = [
        ag_ui_call("1", "Task"),
        event("SUBAGENT_STARTED", **inner, parentToolCallId="1"),
        event("TEXT_MESSAGE_CONTENT", **inner, messageId="i", delta="INNER"),
        ag_ui_result("1", "Reported."),
    ]
    backend.responder = lambda _: ag_ui_run(*steps, "Outer.")
    stream = await proxy.chat(base=base)
    assert ("Outer." in stream.text, "INNER" in stream.text) == (True, False)
    await proxy.chat([wire.user("Hi"), wire.assistant(stream.text), wire.user("And?")], base)
    sent = json.dumps(backend.messages)
    assert ("Reported." in sent, "INNER" in sent) == (True, False)


async def test_files_past_the_limit_keep_their_names_alone(launch, backend):
    small, large = (attached(f"{n}.png", "image/png", b"x" * n) for n in (300, 3000))
    proxy = await launch(limits={"attachment_bytes": 1000})
    files = [small, large, small, small]
    backend.responder = lambda _: saying(call("1", "shot", "success", attachments=files))
    kept = [small, {**large, "url": ""}, small, {**small, "url": ""}]
    (card,) = (await proxy.chat()).cards
    assert card["attachments"] == kept
    assert large["url"] not in str(rows(proxy.store, schema.cards))

    *_, output, note = items(await proxy.chat(base="/openwebui/v1"))
    assert output["files"] == [{"type": "image", "url": small["url"]}] * 2
    assert "3000.png (not available)" in note["content"][0]["text"]

    await proxy.chat([wire.user("Hi"), wire.assistant(""), wire.user("And?")])
    assert "base64" not in json.dumps(backend.messages)
