"""The stream that LibreChat gets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.librechat.client import BASE, arguments_of, asking, calls_in, names_in, recorded
from tests.support import pure, wire
from tests.support.wire import done, start
from toolcards.clients.librechat import calls
from toolcards.model.cards import Card


def scan(*deltas):
    return pure.scan(deltas, view="librechat")


def outline(stream):
    """The deltas that say something, each with its finish reason."""
    said = []
    for choice in stream.choices:
        delta = choice["delta"]
        names = [(c["index"], c["function"].get("name")) for c in delta.get("tool_calls", ())]
        what = delta.get("content") or names or {k: v for k, v in delta.items() if "reason" in k}
        if what or choice["finish_reason"]:
            said.append((what or None, choice["finish_reason"]))
    return said


def card(name="add", **arguments):
    return Card(
        id="call_tc_" + "0" * 24,
        tool_use_id=None,
        index=0,
        anchor=0,
        state="running",
        name=name,
        call="",
        input=arguments,
        result=None,
        dialect="mindroom",
    )


async def test_the_wire_is_the_one_that_librechat_was_seen_to_accept(proxy, backend):
    backend.say(
        "Let me check. ",
        start(1, "run_shell(cmd=sleep 5)"),
        "Text while the first tool runs. ",
        "More text.",
        start(2, "get_weather(city=Paris)"),
        done(2, "get_weather(city=Paris)", "Sun"),
        "Weather is in, shell still running.",
        done(1, "run_shell(cmd=sleep 5)", "0"),
        start(3, "search_docs(q=x)"),
        done(3, "search_docs(q=x)", "None"),
        "Final ",
        "answer.",
    )
    request = recorded("request-1-first")
    stream = await proxy.chat(base=BASE, headers=request["headers"], **request["body"])
    seen = wire.Stream((wire.DATA / "recordings/librechat/response-1-first.sse").read_bytes())
    assert outline(stream) == outline(seen)
    assert stream.choices[0]["delta"] == {"role": "assistant", "content": ""}
    assert stream.done
    first = calls_in(stream)[0]
    assert arguments_of(first) == {"cmd": "sleep 5", "_id": first["id"]}


def test_a_reply_without_cards_ends_as_it_did():
    assert outline(scan("Hello")) == [("Hello", None), (None, "stop")]


def test_a_backend_that_names_no_role_and_no_finish_gets_both():
    stream = pure.run([start(1, "add()"), wire.DONE], view="librechat")
    assert stream.choices[0]["delta"] == {"role": "assistant", "content": ""}
    assert stream.finishes == ["tool_calls", "tool_calls"]
    assert stream.done


def test_a_fence_is_closed_before_a_card_and_opened_again_after_it():
    stream = scan("```py\na = 1\n", start(1, "add()"), start(2, "add()"), "b = 2\n```\nProse")
    assert [what for what, _ in outline(stream)] == [
        "```py\na = 1\n",
        "```\n",
        [(0, "add_mcp_toolcards")],
        [(1, "add_mcp_toolcards")],
        {"reasoning_content": " "},
        "```py\n",
        "b = 2\n```\nProse",
        None,
    ]


def test_native_calls_are_numbered_among_the_cards():
    more = wire.chunk({"tool_calls": [{"index": 0, "function": {"arguments": "1}"}}]})
    stream = scan(
        start(1, "add()"),
        wire.native_call("a", "search", '{"q":'),
        start(2, "add()"),
        more,
        wire.native_call("b", "fetch", "{}", index=1),
        "Text",
    )
    assert [call["index"] for call in calls_in(stream)] == [0, 1, 2, 1, 3]
    assert outline(stream)[-3:-1] == [({"reasoning_content": " "}, None), ("Text", None)]


def test_a_failure_ends_the_stream_with_an_error_and_no_done():
    stream = pure.run([wire.ROLE, start(1, "add()"), "Held <to"], view="librechat")
    assert (stream.text, stream.error["code"], stream.done) == ("Held <to", "upstream_cut", False)


def test_a_name_that_librechat_does_not_know_goes_in_the_arguments():
    stream = scan(start(1, "novel(a=1)"))
    (call,) = calls_in(stream)
    assert names_in(stream) == ["tool"]
    assert arguments_of(call) == {"_tool": "novel", "a": 1, "_id": call["id"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("browser.open", "browser.open"),
        ("mcp__github__search", "mcp__github__search"),
        ("list_mcp_servers", "list-mcp_servers"),
        ("ask_mcp", "ask-mcp"),
        ("Read a file", "Read_a_file"),
        ("x" * 100, "x" * 64),
        ("oauth", "tool"),
        ("sys__all__sys", "tool"),
        ("lc_transfer_to_me", "tool"),
        ("搜索", "tool"),
    ],
)
def test_names_are_made_safe_for_librechat(name, expected):
    assert calls.listed_name(name) == expected


_KEYS = st.sampled_from(["_id", "__id", "_tool", "id", "type", "_type"])


@given(
    st.text("mcp_ é.", min_size=1, max_size=12) | st.just("tool"),
    st.dictionaries(_KEYS, st.sampled_from(["tool_call", "text", 7])),
    st.booleans(),
)
def test_a_call_reads_back_as_it_was(name, arguments, known):
    original = card(name, **arguments)
    call = calls.write_call(original, calls.listed_name(name) if known else "tool", "s", 0)
    assert call["function"]["name"].split("_mcp_")[1:] == ["s"]
    assert arguments_of(call)["_id"] == original.id
    assert arguments_of(call).get("type") != "tool_call"
    assert calls.read_call(call["function"]["name"], arguments_of(call)) == (name, arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "a.py", "text": "\0" * 200_000},
        {f"key{n}": n for n in range(20_000)},
        {"deep": json.loads("[" * 150 + "]" * 150)},
    ],
)
def test_arguments_are_cut_to_what_librechat_takes(arguments):
    call = calls.write_call(card(**arguments), "add", "s", 0)
    assert len(call["function"]["arguments"].encode()) < 64 * 1024
    assert not any(isinstance(value, list) for value in arguments_of(call).values())
    assert arguments_of(call).get("path") == arguments.get("path")


async def test_a_turn_that_does_not_stream_has_its_calls_and_no_filler(proxy, backend):
    backend.say("A", done(1, "novel()", "3"), "B")
    (choice,) = (await proxy.post(**asking(stream=False))).json()["choices"]
    (call,) = choice["message"].pop("tool_calls")
    assert choice["message"] == {"role": "assistant", "content": "AB"}
    assert (call["function"]["name"], choice["finish_reason"]) == (
        "tool_mcp_toolcards",
        "tool_calls",
    )


async def test_without_the_relay_cards_are_markdown_and_the_log_says_why_once(
    proxy, backend, caplog
):
    backend.responder = lambda _: [wire.ROLE, done(1, "add(a=1)", "42"), wire.STOP, wire.DONE]
    markdown = await proxy.chat(base="/markdown/v1")
    for _ in range(2):
        stream = await proxy.chat(base=BASE)
        assert (stream.text, stream.finishes) == (markdown.text, ["stop"])
    assert caplog.text.count("toolcards connect librechat") == 1
