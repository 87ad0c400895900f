"""Histories that the store knows nothing of."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import pure
from tests.support.histories import check_any_history, rebuilt
from tests.support.strict import check_blocks, check_chat
from tests.support.wire import assistant, done, start, user
from toolcards.model.cards import INTERRUPTED


def call(call_id, name="f", arguments="{}", **extra):
    function = {"name": name, "arguments": arguments}
    return {"id": call_id, "type": "function", "function": function, **extra}


def calling(*calls, content=None, **extra):
    return assistant(content, tool_calls=list(calls), **extra)


def result(call_id, content="r"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def sent(messages, **upstream):
    return json.loads(rebuilt(messages, **upstream).body)["messages"]


@given(st.data())
@settings(max_examples=400)
@pytest.mark.slow
def test_any_mangled_history_comes_out_valid_and_the_same_each_time(data):
    check_any_history(lambda options: data.draw(st.sampled_from(options)))


@pytest.mark.parametrize(
    "broken",
    [
        [calling(call("a")), user("x")],
        [result("a")],
        [calling(call("a"), call("a")), result("a"), result("a")],
        [user("x"), calling()],
    ],
)
def test_the_strict_backend_refuses_what_the_proxy_repairs(broken):
    with pytest.raises(AssertionError):
        check_chat(broken)
    check_chat(sent(broken))
    check_blocks(json.loads(rebuilt(broken, api="anthropic").body))


async def test_a_request_that_needs_no_change_is_forwarded_as_it_came(backend, proxy):
    messages = [
        {"role": "system", "content": [{"type": "text", "text": "é"}], "name": "s"},
        user(f"What is {done(1, 'f()', 'r')}?"),
        calling(call("a"), call("b", thought_signature="t"), content="", reasoning_content="hm"),
        result("b"),
        result("a"),
        assistant("Done. " + done(1, "f()", "r"), tool_calls=None),
        user("More"),
    ]
    body = {"messages": messages, "model": "m", "stream": True, "odd": 1}
    raw = json.dumps(body, indent=3).encode().replace(b": 1\n", b": 1.10\n")
    await proxy.http.post("/v1/chat/completions", content=raw)
    assert backend.requests[0].raw == raw


def test_a_call_without_a_result_gets_an_error_and_a_late_result_moves_up():
    assert sent([calling(call("a"), call("b")), user("x"), result("b")]) == [
        calling(call("a"), call("b")),
        result("a", f"Error: {INTERRUPTED}"),
        result("b"),
        user("x"),
    ]


def test_a_result_without_a_call_becomes_text():
    assert sent([result("gone", "42")]) == [user("Result of an earlier tool call:\n42")]


def test_ids_that_restart_are_made_unique_and_stay_stable_as_the_chat_grows():
    turn = [calling(call("call_0")), result("call_0")]
    shorter, longer = sent(turn * 2), sent(turn * 3)
    ids = [message["tool_call_id"] for message in longer[1::2]]
    assert [len(call_id) for call_id in ids] == [6, 9, 9]
    assert longer[:4] == shorter


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ('{"a": "cu', {"arguments": '{"a": "cu'}),
        ("", {}),
        ("0", {"arguments": "0"}),
        ({"a": 0},) * 2,
    ],
)
def test_broken_arguments_are_wrapped_and_never_completed(arguments, wanted):
    message = sent([calling(call("a", arguments=arguments)), result("a")])[0]
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == wanted


@pytest.mark.parametrize(("content", "text"), [(0, "0"), (False, "false"), ("", ""), (None, "")])
def test_a_falsy_result_keeps_its_meaning(content, text):
    assert sent([calling(call("a")), result("a", content)])[1]["content"] == text


def test_unknown_fields_survive_a_repair():
    message = calling(call("a", extra_content={"sig": "s"}), reasoning_content="why")
    assert sent([message])[0] == message


TAGGED = f"A{start(1, 'f(x=1)')}{start(2, 'g()')}B{done(1, 'f(x=1)', 'r')}{done(2, 'g()', 's')}C"


@pytest.mark.parametrize("view", ["tags", "markdown"])
def test_markup_is_converted_from_the_request_alone(view):
    def squeezed(history):
        content = sent([assistant(pure.scan(TAGGED, view=view).text)], history=history)[0][
            "content"
        ]
        return content.replace("\n\n", "")

    assert squeezed("inline") == f"A{done(1, 'f(x=1)', 'r')}{done(2, 'g()', 's')}BC"
    assert squeezed("off") == "ABC"


def test_native_steps_put_the_answer_after_the_results_it_came_from():
    first, one, two, last = sent([assistant(TAGGED)], history="native")
    ids = [one["tool_call_id"], two["tool_call_id"]]
    assert first == calling(call(ids[0], "f", '{"x":1}'), call(ids[1], "g"), content="A")
    assert (one["content"], two["content"], last) == ("r", "s", assistant("BC"))


def test_an_interrupted_call_is_written_inline_with_its_name():
    assert sent([assistant(start(1, "f(x=1)"))]) == [assistant(done(1, "f(x=1)", "(interrupted)"))]


def test_a_fenced_call_is_written_on_lines_of_its_own():
    text = sent([assistant(TAGGED)], dialects=("json_fence",))[0]["content"]
    assert [card["result"] for card in pure.scan(text).cards] == ["r", "s"]


@pytest.mark.parametrize("declare", [True, False])
def test_tools_are_declared_only_on_request(declare):
    body = json.loads(rebuilt([assistant(TAGGED)], history="native", declare_tools=declare).body)
    assert [tool["function"]["name"] for tool in body.get("tools", [])] == ["f", "g"] * declare


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_repair_keeps_the_clients_text_blocks_apart(api):
    blank, one, two = ({"type": "text", "text": text} for text in ("", "One", "Two"))
    messages = [assistant([blank, one, two]), *([result("gone")] if api == "openai" else [])]
    wanted = [blank, one, two] if api == "openai" else [one, two]
    assert sent(messages, source=api, api=api)[0] == assistant(wanted)


def test_reasoning_stays_with_each_step_that_has_calls():
    step = sent([assistant(TAGGED, reasoning_content="why")], history="native")[0]
    assert (len(step["tool_calls"]), step["reasoning_content"]) == (2, "why")
