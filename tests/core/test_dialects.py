import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import pure, wire
from tests.support.invariants import FRAGMENTS
from tests.support.wire import pick
from toolcards import markup
from toolcards.clients.registry import VIEWS
from toolcards.model.cards import Card, call_text

DETAILS = '<details type="tool_calls" id="c1" name="look" arguments="{&quot;q&quot;: 1}" '


def hermes(**fields):
    return wire.frame({"tool": "terminal", "emoji": "💻", **fields}, "hermes.tool.progress")


SAMPLES = {
    "mindroom": [wire.done(1, "sample_tool()", "r")],
    "json_tag": ['<tool>{"name":"sample_tool","status":"success","result":"r"}</tool>'],
    "line_tag": ["<tool>\nname: sample_tool\nstatus: success\nresult: r\n</tool>"],
    "json_fence": ['```tool\n{"tool_call":{"name":"sample_tool","status":"success"}}\n```'],
    "details": ['<details type="tool_calls" name="sample_tool" result="r"></details>'],
    "hermes": [hermes(tool="sample_tool", toolCallId="1", status="completed")],
}


@pytest.mark.parametrize("dialect", markup.DIALECTS)
@pytest.mark.parametrize("view", VIEWS)
def test_every_dialect_works_in_every_view(dialect, view):
    def written(dialect):
        line = pure.pipeline(view)
        steps = [wire.ROLE, wire.text("A\n"), *SAMPLES[dialect], wire.STOP, wire.DONE]
        out = b"".join(line.feed(wire.text(s) if isinstance(s, str) else s) for s in steps)
        return out + line.closing, line.choices[0].ledger

    out, ledger = written(dialect)
    assert ledger.text == "A\n"
    assert [(card.name, card.state) for card in ledger.cards] == [("sample_tool", "success")]
    assert b"sample_tool" in out
    assert b"hermes." not in out


@pytest.mark.parametrize("dialect", markup.DIALECTS)
def test_a_dialect_that_is_off_makes_no_card(dialect):
    stream = pure.scan(SAMPLES[dialect], dialects=tuple(d for d in SAMPLES if d != dialect))
    assert stream.cards == []
    assert stream.text == "".join(step for step in SAMPLES[dialect] if isinstance(step, str))


@pytest.mark.parametrize(
    ("status", "state"),
    [("pending",) * 2, ("running", "interrupted"), ("success",) * 2, ("error",) * 2],
)
def test_an_explicit_status_decides(status, state):
    call = {"name": "w", "status": status, "result": {"error": "only data"}}
    card = pure.scan(f"<tool>{json.dumps(call)}</tool>").cards[0]
    assert pick(card, "state", "result") == (state, '{"error":"only data"}')


def test_a_fenced_call_may_close_with_a_longer_fence():
    stream = pure.scan('```json\n{"tool_call": {"name": "w"}}\n````\n\nNext')
    assert (stream.text, len(stream.cards)) == ("\n\nNext", 1)


@pytest.mark.parametrize(
    "ending",
    [
        'done="true" result="&quot;a &lt; b&quot;">\n<summary>Done</summary>\n</details>',
        'done="true">\n<summary>Done</summary>\na &lt; b\n</details>',
    ],
)
def test_details_start_and_end_one_card(ending):
    running = f'{DETAILS}done="false">\n<summary>Working</summary>\n</details>'
    stream = pure.scan(f"A{running}B{DETAILS}{ending}C")
    assert stream.text == "ABC"
    assert [card["state"] for card in stream.updates] == ["running", "success"]
    assert pick(stream.cards[0], "anchor", "input", "result") == (1, {"q": 1}, "a < b")


def test_other_details_are_text():
    text = '<details type="reasoning" done="true"><summary>Hm</summary>x</details><details open>'
    assert pure.scan(text).text == text


def test_hermes_events_become_cards_and_reach_no_client():
    stream = pure.scan(
        [
            "A",
            hermes(label="ls", toolCallId="c1", status="running"),
            "B",
            wire.frame({"x": 1}, "hermes.other"),
            hermes(toolCallId="c1", status="completed"),
            hermes(label="old build"),
        ]
    )
    assert b"event:" not in stream.raw
    assert [pick(card, "anchor", "state", "input", "result") for card in stream.cards] == [
        (1, "success", {"label": "ls"}, None),
        (2, "success", {"label": "old build"}, None),
    ]


def test_held_text_comes_before_an_event():
    stream = pure.scan(["a <", hermes(label="ls"), " b"])
    assert (stream.text, stream.cards[0]["anchor"]) == ("a < b", 3)


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ('<tool id="1" state="start">f(', "mindroom"),
        ('<tool state="done">f()</tool>', "mindroom"),
        ('<tool>{"name":"w",</tool>', "json_tag"),
        ("<tool>\nname: w\nwhat now\n</tool>", "line_tag"),
        ('```json\n{"tool_call": {"args": 1}}\n```', "json_fence"),
        ('<details type="tool_calls" name="x">never closed', "details"),
    ],
)
async def test_malformed_markup_stays_text_and_is_counted(backend, proxy, text, dialect):
    backend.say(text, "\n\na < b, <tools> and\n```json\n{}\n```")
    assert (await proxy.chat()).text.startswith(text)
    metrics = (await proxy.http.get("/metrics")).text.splitlines()
    assert [line for line in metrics if line.startswith("toolcards_malformed_markup_total")] == [
        f'toolcards_malformed_markup_total{{dialect="{dialect}"}} 1.0'
    ]


AWKWARD = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)


@pytest.mark.parametrize("dialect", [name for name in SAMPLES if name != "hermes"])
@given(value=AWKWARD, result=AWKWARD, state=st.sampled_from(["success", "error"]))
def test_what_a_dialect_writes_it_reads_back(dialect, value, result, state):
    result = f"Error: {result}" if state == "error" else f"ok {result}"
    arguments = {"text": f"x{value}"}
    card = Card(
        id="c",
        tool_use_id="7",
        index=0,
        anchor=0,
        state=state,
        name="w",
        call=call_text("w", arguments),
        input=arguments,
        result=result,
        dialect=dialect,
    )
    stream = pure.scan([markup.write_inline(card, 1, markup.DIALECTS)])
    assert stream.text == ""
    assert [pick(c, "tool_use_id", "call", "result", "state") for c in stream.cards] == [
        ("7", card.call, result, state)
    ]
