"""The view for older releases, over real sockets."""

import html
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.openwebui.agent import as_history, call
from tests.openwebui.test_requests import IDS
from tests.support import pure, wire
from tests.support.invariants import FRAGMENTS

BASE = "/openwebui-legacy/v1"
BLOCK = re.compile(r"^<details ([^<>\n]*)>\n<summary>.*</summary>\n</details>$", re.MULTILINE)


def blocks(text):
    found = (re.findall(r'(\w+)="(.*?)"', spelled) for spelled in BLOCK.findall(text))
    return [{key: html.unescape(value) for key, value in one} for one in found]


def scan(*steps):
    return pure.scan(steps, view="openwebui-legacy")


def next_turn(text):
    return [wire.user("Hi"), wire.assistant(text), wire.user("And?")]


def test_each_call_is_one_finished_block_that_says_how_it_ended():
    states = ["success", "error", "running", "pending"]
    stream = scan("So.", *(call(state, "f", state) for state in states))
    assert [wire.pick(one, "type", "done", "name") for one in blocks(stream.text)] == [
        ("tool_calls", "true", name)
        for name in ("f", "f (failed)", "f (interrupted)", "f (not run)")
    ]
    statuses = [frame["event"]["data"] for frame in stream.frames if "event" in frame]
    assert [status["hidden"] for status in statuses] == [False, True]


def test_no_line_is_too_long_for_release_0_6():
    stream = scan(call("1", "write", "success", args={"text": "😀" * 100_000}, result="r" * 30_000))
    assert max(map(len, stream.raw.split(b"\n"))) < 2**17
    assert json.loads(blocks(stream.text)[0]["result"]).endswith("r\n[10,000 more characters]")


AWKWARD = st.lists(
    st.sampled_from([*FRAGMENTS, "</details>", "$&", "{{user}}", "\u2028", "<think>", "◁think▷"]),
    max_size=6,
).map("".join)


@given(name=AWKWARD, value=AWKWARD, result=AWKWARD)
def test_nothing_breaks_out_of_a_block_and_it_needs_no_store(name, value, result):
    text = scan(call("1", f"n{name}", "error", args={"v": value}, result=f"r{result}")).text
    assert BLOCK.fullmatch(text.strip())
    assert not re.search(r"[$`◁\u2028]|\{\{", text)
    body = {"model": "m", "messages": next_turn(text)}
    outgoing = pure.outgoing(body, "openwebui-legacy", history="native")
    _, asked, answered, *_ = json.loads(outgoing.body)["messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"v": value}
    assert answered["content"].removeprefix("Error: ") == f"r{result}"


@pytest.mark.parametrize("name", ["single", "fence", "failure"])
@pytest.mark.parametrize("later", [BASE, "/openwebui/v1"])
async def test_a_reply_is_restored_and_its_session_goes_on(proxy, backend, name, later):
    backend.send(*wire.recording(name))
    text = (await proxy.chat(base=BASE, headers=IDS)).text
    await proxy.chat(next_turn(text.strip()), base=later, headers=IDS)
    assert backend.messages[1] == wire.assistant(as_history(wire.recording(name)))
    assert len({seen.headers["x-session-id"] for seen in backend.requests}) == 1


async def test_without_streaming_the_blocks_are_the_same(proxy, backend):
    backend.send(*wire.recording("single"))
    whole = (await proxy.post(base=BASE, stream=False)).json()
    assert [one["name"] for one in blocks(whole["choices"][0]["message"]["content"])] == [
        "add: 19, 23"
    ]
    assert "event" not in whole
