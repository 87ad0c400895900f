"""What the backend gets of LibreChat's requests."""

import json

import pytest

from tests.librechat.client import BASE, RED, as_history, asking, calls_in, names_in, recorded, tool
from tests.support import wire
from tests.support.wire import assistant, done, start, user
from toolcards.model.cards import INTERRUPTED

REPLY = ["One ", done(1, "add(a=1)", "2"), " two ", done(2, "novel(_id=7)", "Error: no"), " three"]


async def replay(proxy, name, **changes):
    request = recorded(name)
    return await proxy.post(base=BASE, headers=request["headers"], **{**request["body"], **changes})


async def test_the_relays_tools_are_removed_and_the_session_is_named(proxy, backend):
    await replay(proxy, "request-1-first", tool_choice="auto")
    (seen,) = backend.requests
    assert seen.body.keys() == {"model", "user", "stream", "messages"}
    assert seen.headers["x-session-id"].startswith("2f2a639b-efa4-441c-b177-a9a99fa0fa2d")


async def test_other_tools_stay_even_if_one_is_named_tool(proxy, backend):
    others = [tool("tool_mcp_theirs", "Theirs"), tool("web_search", "Search")]
    await proxy.chat(**asking("add", more_tools=others, tool_choice="auto"))
    assert wire.pick(backend.requests[0].body, "tools", "tool_choice") == (others, "auto")


async def test_an_agent_with_only_some_of_the_relays_tools_has_cards(proxy, backend):
    backend.say(done(1, "add()", "2"), done(2, "read_file()", "x"), done(3, "搜索()", "y"))
    own = tool("search", "Search")
    stream = await proxy.chat(**{**asking(), "tools": [tool("add_mcp_toolcards"), own]})
    assert names_in(stream) == ["add", "read_file", "tool"]
    assert backend.requests[0].body["tools"] == [own]


async def test_the_follow_up_is_answered_without_the_backend(proxy, backend):
    stream = wire.Stream((await replay(proxy, "request-2-follow-up")).content)
    assert (stream.text, stream.finishes, stream.done) == ("", ["stop"], True)
    (choice,) = (await replay(proxy, "request-2-follow-up", stream=False)).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")
    retold = user("[Previous tool interaction]\nAI: [tool_call] add_mcp_toolcards({})\nTool: 2")
    assert (await proxy.chat([user("Hi"), retold], base=BASE)).finishes == ["stop"]
    assert backend.requests == []


async def test_another_replica_answers_the_follow_up_and_restores_the_next_turn(
    launch, backend, any_store
):
    one, two = await launch(store=any_store), await launch(store=any_store)
    backend.say(*REPLY)
    stream = await one.chat(**asking("add", message_id="m1"))
    history = [user("Hi"), *as_history(stream, ["2", RED + "Error: no"])]
    assert (await two.chat(history[:-1], **asking("add", message_id="m1"))).text == ""
    await two.chat([*history, user("Next")], **asking("add", message_id="m2"))
    assert len(backend.requests) == 2
    assert backend.messages[1] == assistant("".join(REPLY))


async def test_results_of_the_users_own_tools_do_reach_the_backend(proxy, backend):
    options = asking("add", message_id="m1", more_tools=[tool("search", "Search")])
    backend.say("A", done(1, "add()", "2"), wire.native_call("n1", "search", "{}"))
    stream = await proxy.chat(**options)
    made, *results, _ = as_history(stream, ["2", "Found"])
    await proxy.chat([user("Hi"), {**made, "content": "A"}, *results], **options)
    _, reply, result = backend.messages
    assert reply["content"] == "A" + done(1, "add()", "2")
    assert [call["id"] for call in reply["tool_calls"]] == ["n1"]
    assert wire.pick(result, "tool_call_id", "content") == ("n1", "Found")


async def test_the_next_turn_is_restored_without_the_fences_that_were_added(proxy, backend):
    reply = ["```\na\n", done(1, "add()", "2"), "b\n```\n", *REPLY[2:]]
    backend.say(*reply)
    stream = await proxy.chat(**asking("add"))
    history = as_history(stream, ["2", RED + "Error: no"])
    history[-1]["reasoning_content"] = "  "
    await proxy.chat([user("Hi"), *history, user("Next")], **asking("add"))
    assert backend.messages == [user("Hi"), assistant("".join(reply)), user("Next")]


@pytest.mark.parametrize("kept", [0, 1])
async def test_calls_that_librechat_retells_as_text_are_restored(proxy, backend, kept):
    backend.say(*REPLY)
    stream = await proxy.chat(**asking("add", "novel"))
    made, first, _, _ = as_history(stream, ["2", RED + "Error: no"])
    retold = ["\nTool: add_mcp_toolcards, 2", f"\nTool: novel_mcp_toolcards, {RED}Error: no"]
    calls = [{**made, "tool_calls": made["tool_calls"][:1]}, first] if kept else []
    text = assistant(stream.text + "".join(retold[kept:]))
    await proxy.chat([user("Hi"), *calls, text, user("Next")], **asking())
    assert backend.messages[1] == assistant("".join(REPLY))


async def test_calls_that_the_store_lacks_are_rebuilt_without_a_trace_of_the_relay(
    launch, backend, tmp_path
):
    backend.say(*REPLY, start(3, "add(a=5)"))
    stream = await (await launch()).chat(**asking("add"))
    empty = await launch({"history": "native"}, store=str(tmp_path / "other.db"))
    history = as_history(stream, ["2", RED + "Error: no", ""])
    await empty.chat([user("Hi"), *history, user("Next")], **asking("add"))
    made = [call["function"] for m in backend.messages for call in m.get("tool_calls", ())]
    assert made == [
        {"name": "add", "arguments": '{"a":1}'},
        {"name": "novel", "arguments": '{"_id":7}'},
        {"name": "add", "arguments": '{"a":5}'},
    ]
    results = [m["content"] for m in backend.messages if m["role"] == "tool"]
    assert results == ["2", "Error: no", f"Error: {INTERRUPTED}"]
    assert b"_mcp_" not in backend.requests[-1].raw


async def test_the_recorded_next_turn_reaches_the_backend_as_one_reply(proxy, backend):
    await replay(proxy, "request-4-next-turn")
    assert [message["role"] for message in backend.messages] == ["user", "assistant", "user"]
    assert "get_weather(city=Paris)\nRESULT of get_weather</tool>" in backend.messages[1]["content"]
    assert b"_mcp_" not in backend.requests[0].raw
    assert b"_id" not in backend.requests[0].raw


@pytest.mark.parametrize("prompt", [None, "Give a title to:\nUser: Hi\nAI: Hello"])
async def test_a_title_is_plain_text_from_the_task_model_outside_the_session(
    launch, backend, prompt
):
    proxy = await launch(task_model="cheap")
    await replay(proxy, "request-1-first")
    backend.say("A ", done(1, "add()", "2"), "title")
    changes = {"messages": [user(prompt)]} if prompt else {}
    response = await replay(proxy, "request-3-title", **changes)
    assert response.json()["choices"][0]["message"] == assistant("A title")
    assert backend.requests[-1].body["model"] == "cheap"
    assert "x-session-id" not in backend.requests[-1].headers


async def local_title(launch, backend, said, **body):
    proxy = await launch({"tasks": "local"})
    prompt = f"Provide a concise, 5-word-or-less title\n\nConversation:\nUser: {said}\nAI: Sure"
    response = await replay(proxy, "request-3-title", messages=[user(prompt)], **body)
    assert backend.requests == []
    return response.json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("said", "title"),
    [
        ("Fix the build", "Fix the build"),
        ("\n Why  is this slow?\n```\nUser: code", "Why is this slow?"),
        ("word " * 30, "word " * 8 + "word…"),
        ("字" * 100, "字" * 47 + "…"),
        ("", "New Chat"),
    ],
)
async def test_a_local_title_is_the_start_of_the_first_message(launch, backend, said, title):
    assert await local_title(launch, backend, said) == title


async def test_a_local_title_is_json_where_that_is_asked_for(launch, backend):
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}}
    answer = await local_title(launch, backend, 'Say "hi"', response_format=wanted)
    assert json.loads(answer) == {"title": 'Say "hi"', "language": ""}


async def test_a_turn_that_does_not_stream_is_no_title(launch, backend):
    proxy = await launch(task_model="cheap")
    await replay(proxy, "request-3-title", messages=[user("What is the title of this book?")])
    assert backend.requests[0].body["model"] == "title-model"
    assert "x-session-id" in backend.requests[0].headers


@pytest.mark.parametrize(
    "body",
    [
        {"tools": "none"},
        {"tools": [1, {"function": 2}, {"function": {"name": "tool_mcp_"}}]},
        {"messages": [{"role": "assistant", "content": 1, "tool_calls": [1, {}]}, user("Hi")]},
        {"messages": [{"role": "tool", "tool_call_id": None}]},
    ],
)
async def test_odd_shapes_are_left_to_the_backend(proxy, body):
    stream = await proxy.chat(**{**asking(), **body})
    assert (stream.text, calls_in(stream)) == ("OK", [])
