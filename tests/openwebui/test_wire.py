"""The frames that Open WebUI gets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.openwebui.agent import PICTURE, call, cited
from tests.support import pure, wire
from tests.support.backend import HANG
from toolcards.clients.labels import UNDER
from toolcards.clients.openwebui.items import UNFINISHED
from toolcards.model.cards import INTERRUPTED, NO_RESULT, NOT_RUN, OUTPUT_SO_FAR
from toolcards.model.events import CallUpdate

RECORDED = wire.DATA / "recordings/openwebui"
PENDING = '<tool>{"id": "p", "name": "plan"}</tool>'


def scan(*deltas):
    return pure.scan(deltas, view="openwebui")


def items(stream):
    return [frame["item"] for frame in stream.frames if "item" in frame]


def reply(stream):
    """What stays once each item has replaced the last of its id: texts, and (name, status, result).

    Each call must be followed by its own output, or Open WebUI would run it or forget it.
    """
    kept = {}
    for number, frame in enumerate(stream.frames):
        if "item" in frame:
            kept[frame["item"]["id"]] = frame["item"]
        elif text := "".join(c["delta"].get("content", "") for c in frame.get("choices", [])):
            last = next(reversed(kept), None)
            key = last if isinstance(last, int) else number
            kept[key] = kept.get(key, "") + text
    shown, parts = [], iter(kept.values())
    for part in parts:
        if isinstance(part, dict):
            output = next(parts)
            assert (part["type"], output["type"]) == ("function_call", "function_call_output")
            assert part["call_id"] == output["call_id"]
            part = part["name"].partition(": ")[0], part["status"], output["output"][0]["text"]
        shown.append(part)
    return shown


def client_calls(stream):
    return [call for choice in stream.choices for call in choice["delta"].get("tool_calls", [])]


def marks(frames, *, in_browser):
    """The mark of each card after each frame, in the browser's copy or in the one that is saved."""
    kept, seen = {}, []
    for frame in frames:
        changed = [frame["item"]] if "item" in frame else []
        if in_browser and "event" in frame:
            changed = frame["event"]["data"]["response"]["output"]
        kept.update((item["id"], item) for item in changed)
        results = {i["call_id"]: i["output"][0]["text"] for i in kept.values() if "output" in i}
        now = [_mark(i, results.get(i["call_id"])) for i in kept.values() if "name" in i]
        seen += [now] if now and [now] != seen[-1:] else []
    return seen


def _mark(item, result):
    if item["status"] == "failed" or (result or "").startswith("Error:"):
        return "red"
    return "spinner" if result is None else "green"


@pytest.mark.parametrize(("ending", "mark"), [("success", "green"), ("error", "red")])
def test_the_browser_shows_a_spinner_until_the_outcome(ending, mark):
    steps = [call("1", "make", "pending"), call("1", "make", "running", args={"n": 1})]
    steps += ["So.", call("1", "make", "running", progress="a"), call("1", "make", ending)]
    assert marks(scan(*steps).frames, in_browser=True) == [["spinner"], [mark]]


async def test_an_open_card_is_saved_as_failed_and_shown_as_running_again(proxy, backend):
    steps = [call("1", "make", "running"), call("1", "make", "running", progress="half")]
    backend.send(wire.ROLE, *steps, HANG)
    async with proxy.open(base="/openwebui/v1") as live:
        stream = await live.until(lambda s: s.raw.count("make · half".encode()) > 1)
    assert reply(stream) == [("make", "completed", f"{UNFINISHED}{OUTPUT_SO_FAR}half")]
    assert marks(stream.frames, in_browser=False)[-1] == ["red"]
    # The last frame is a heartbeat, and is enough for a browser that has just loaded the chat.
    reloaded = [frame for frame in stream.frames if "item" in frame] + stream.frames[-1:]
    assert marks(reloaded, in_browser=True)[-1] == ["spinner"]


def test_after_an_approval_live_output_is_saved_only_now_and_then():
    line = pure.pipeline("openwebui")

    def send(**fields):
        update = CallUpdate(dialect="x", tool_use_id="1", state="running", **fields)
        return b"".join(map(line.encoder.encode, line.pipeline.feed([update])))

    def saved(data):
        return [item["output"][0]["text"].split("\n")[1] for item in items(wire.Stream(data))]

    send(approval="allowed")
    printing = [send(progress=f"line {number}") for number in range(30)]
    assert all(f"line {number}".encode() in data for number, data in enumerate(printing))
    assert saved(b"".join(printing)) == ["line 0", "line 20"]
    assert saved(b"".join(line.encoder.heartbeat() for _ in range(20))) == ["line 29"]


def test_what_follows_each_chunk_is_bounded():
    steps = [call(str(n), "write", "running", args={"text": "x" * 50_000}) for n in range(50)]
    events = [frame["event"] for frame in scan(*steps).frames if "event" in frame]
    assert 50_000 < max(len(json.dumps(event)) for event in events) < 70_000


@pytest.mark.parametrize("result", ["Error: a line of the log", '{"status": "failed"}'])
def test_a_success_is_not_red_for_the_words_of_its_result(result):
    *_, output = items(scan(call("1", "cat", "success", result=result)))
    assert [wire.pick(part, "type", "text") for part in output["output"]] == [
        ("output_text", "\u2060"),
        ("input_text", result),
    ]


def test_failures_are_marked_and_results_are_not_escaped():
    stream = pure.run(wire.recording("failure"), view="openwebui")
    missing = "Error reading file: [Errno 2] No such file or directory: 'missing.txt'"
    assert reply(stream) == [
        "Trying.",
        ("divide", "failed", '{"operation": "division", "error": "Division by zero is undefined"}'),
        ("read_file", "failed", missing),
        "Neither worked.",
    ]
    assert (stream.finishes, stream.done) == (["stop"], True)


@pytest.mark.parametrize(
    ("step", "result"),
    [
        (wire.done(1, "ls()", "a"), "a"),
        ('<tool>{"name": "ls", "status": "success", "result": "a"}</tool>', "a"),
        ("<tool>\nname: ls\nargs: {}\nstatus: success\n</tool>", ""),
        ('<details type="tool_calls" done="true" id="1" name="ls" result="a"></details>', "a"),
        (wire.frame({"tool": "ls", "label": "."}, "hermes.tool.progress"), NO_RESULT),
    ],
)
def test_a_card_that_arrives_finished(step, result):
    stream = scan(step)
    name = "ls (outcome unknown)" if result == NO_RESULT else "ls"
    assert reply(stream) == [(name, "completed", result)]
    assert len(items(stream)) == 2


def test_a_pending_card_is_closed_and_never_offered_for_approval():
    stream = scan(PENDING, "Shall I?")
    assert items(stream)[0]["status"] == "in_progress"
    assert reply(stream) == [("plan", "failed", NOT_RUN), "Shall I?"]


def test_a_card_follows_its_state_and_arguments():
    update = '<tool>{{"id": "p", "name": "plan", "args": {{"n": {}}}, "status": "{}"}}</tool>'
    stream = scan(PENDING, update.format(1, "running"), update.format(2, "success"))
    assert [wire.pick(item, "status", "arguments") for item in items(stream) if "name" in item] == [
        ("in_progress", "{}"),
        ("completed", '{"n":1}'),
        ("completed", '{"n":2}'),
    ]
    assert reply(stream) == [("plan", "completed", "")]


def test_a_fence_is_closed_for_a_new_card_but_not_for_its_result():
    stream = scan("```py\na\n", wire.start(1, "ls()"), "b\n", wire.done(1, "ls()", "x"), "c\n```")
    assert reply(stream) == ["```py\na\n```\n", ("ls", "completed", "x"), "```py\nb\nc\n```"]


def test_a_long_result_follows_a_short_stand_in():
    stream = scan(wire.done(1, "cat()", "x" * 50_000))
    assert reply(stream) == [("cat", "completed", "x" * 50_000)]
    short = b"\n".join(line for line in stream.raw.split(b"\n") if len(line) < 50_000)
    ((_, _, result),) = reply(wire.Stream(short))
    assert "MAX_BUFFER_SIZE" in result


def test_half_a_surrogate_pair_is_replaced():
    stream = scan(r'<tool>{"name": "a\ud83d", "status": "success", "result": "b\ud83d"}</tool>')
    assert reply(stream) == [("a\ufffd", "completed", "b\ufffd")]


def test_calls_for_the_client_come_whole_after_the_last_card():
    more = {"tool_calls": [{"function": {"arguments": "1}"}}]}
    steps = [wire.native_call("call_1", "own", '{"a":', thought="t"), wire.start(1, "ls()")]
    stream = pure.run([*steps, wire.chunk(more, "tool_calls"), wire.DONE], view="openwebui")
    function = {"name": "own", "arguments": '{"a":1}'}
    whole = {"index": 0, "id": "call_1", "type": "function", "function": function, "thought": "t"}
    assert client_calls(stream) == [whole]
    assert [choice["delta"] for choice in stream.choices[-2:]] == [{"tool_calls": [whole]}, {}]
    assert reply(stream) == [("ls", "failed", INTERRUPTED)]
    assert (stream.finishes, stream.done) == (["tool_calls"], True)


def test_an_anthropic_reply_has_cards_for_server_tools_only():
    frames = wire.anthropic_reply(
        {"type": "tool_use", "id": "toolu_1", "name": "own", "input": {"a": 1}},
        {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "ls", "server_name": "s", "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "content": "a"},
        stop="tool_use",
    )
    stream = pure.run(frames, view="openwebui", api="anthropic")
    assert reply(stream) == [("ls", "completed", "a")]
    ((call_id, function),) = (wire.pick(call, "id", "function") for call in client_calls(stream))
    assert (call_id, json.loads(function["arguments"])) == ("toolu_1", {"a": 1})


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (b"", "upstream_cut"),
        (wire.frame({"error": {"message": "Overloaded"}}), "upstream_error"),
        (b"data: {broken\n\n", "upstream_invalid"),
        (wire.text("x" * 2000), "frame_too_large"),
    ],
)
def test_a_fault_closes_the_cards_and_leaves_nothing_to_run(fault, code):
    steps = [wire.start(1, "ls()"), PENDING, wire.native_call("call_1", "own", "{"), "So <to"]
    stream = pure.run([*steps, fault], view="openwebui", frame_bytes=1000)
    assert reply(stream) == [("ls", "failed", INTERRUPTED), ("plan", "failed", NOT_RUN), "So <to"]
    assert not client_calls(stream)
    assert list(stream.frames[-1]) == ["error"]
    assert (stream.error["code"], stream.done) == (code, True)


@given(st.sampled_from(["parallel", "failure", "fence"]), st.floats(0, 1))
def test_every_call_has_its_output_wherever_the_upstream_is_cut(name, share):
    data = b"".join(wire.recording(name))
    sent = data[: int(len(data) * share)]
    stream = pure.run([sent], view="openwebui")
    cards = pure.run([sent], view="cards").cards
    calls = [part for part in reply(stream) if isinstance(part, tuple)]
    assert [(name, result) for name, _, result in calls] == [
        (card["name"], card["result"] or INTERRUPTED) for card in cards
    ]
    assert stream.done


def test_live_output_stands_in_the_open_call_only():
    outputs = ("", "a\n\x1b[32m10%\r20%\x1b[0m\n")
    steps = [call("1", "make", "running", args={"n": 1}, progress=output) for output in outputs]
    stream = scan(*steps, call("1", "make", "success", result="ok"))
    saved = {wire.pick(item, "name", "arguments") for item in items(stream) if "name" in item}
    assert saved == {("make: n=1", '{"n":1}')}
    (shown,) = [f for f in stream.frames if "event" in f][-1]["event"]["data"]["response"]["output"]
    assert wire.pick(shown, "name", "arguments") == ("make: n=1 · 20%", "make(n=1)\n\na\n20%")
    assert reply(stream) == [("make", "completed", "ok")]


def test_an_image_follows_a_result_that_does_without_it():
    far = {"name": "far", "media_type": "image/png", "url": "https://example.com/far.png"}
    _, bare, whole, note = items(scan(call("1", "plot", "success", attachments=[PICTURE, far])))
    assert whole == {**bare, "files": [{"type": "image", "url": PICTURE["url"]}]}
    listed = "Attached: plot.svg\n\nAttached: [far](https://example.com/far.png)\n\n"
    assert note["content"][0]["text"] == listed


def test_each_source_goes_out_once_in_the_form_that_is_read():
    urls = ["https://example.com/a", "https://example.com/b", "javascript:alert(1)"]
    stream = scan("So.", cited(urls[0], "A"), *[wire.chunk({}, citations=urls)] * 2)
    notes = [note for choice in stream.choices for note in choice["delta"].get("annotations", [])]
    assert [wire.pick(note["url_citation"], "url", "title") for note in notes] == [
        (urls[0], "A"),
        (urls[1], urls[1]),
    ]


def test_a_label_does_not_reach_the_backend_when_the_store_has_lost_the_call():
    steps = [
        call("1", "Task", "running"),
        call("2", "ls", "success", parent="1", args={"path": "a: b"}),
    ]
    child = [item for item in items(scan(*steps)) if "name" in item][1]
    assert child["name"] == f"Task{UNDER}ls: a: b"
    function = {"name": child["name"], "arguments": "{}"}
    sent = [{"id": child["call_id"], "type": "function", "function": function}]
    result = {"role": "tool", "tool_call_id": child["call_id"], "content": "a"}
    messages = [wire.user("Go"), wire.assistant("", tool_calls=sent), result, wire.user("So?")]
    outgoing = pure.outgoing({"model": "m", "messages": messages}, "openwebui")
    assert json.loads(outgoing.body)["messages"][1]["content"] == wire.done(1, "ls()", "a")
