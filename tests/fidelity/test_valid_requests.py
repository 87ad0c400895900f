"""What is not known to be broken for this upstream goes to it as it came."""

import pytest

from tests.fidelity.frames import USE, loop, message, words
from tests.fidelity.views import WAYS, Way, request_for, ways
from tests.support import wire
from tests.support.backend import saying
from tests.support.wire import assistant, user

THINKS = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
RESULT = user([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "r"}])
SIGNED = {"type": "thinking", "thinking": "Hm", "signature": "s"}
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}


async def arrives_unchanged(rig, messages, **settings):
    for way in ways("anthropic"):
        body = {"model": "m", "max_tokens": 9, "messages": messages, **settings}
        assert not (await rig.send(way, "", {**body, "stream": way.stream})).error
        assert rig.backend.requests[-1].body == {**body, "stream": True}


@pytest.mark.parametrize(
    "call_id", [f"call_1__thought__{'Ab+/' * 40}=", f"chatcmpl-tool-{'0' * 32}", "functions.get:0"]
)
async def test_an_id_that_this_upstream_issued(rig, call_id):
    rig = await rig()
    rig.plays(*saying(wire.native_call(call_id, "get", '{"a":1}'), finish="tool_calls"))
    for way in WAYS:
        assert (await rig.ask(way, repr(way), tools=["get"])).call_ids == [call_id]
        said = loop(call_id, prompt=repr(way))
        assert (await rig.sent(way, said, tools=["get"]))["messages"] == said, way


async def test_a_signed_id_is_kept_without_the_store_and_another_long_one_is_not(rig):
    rig, way = await rig(), Way("cards", True)
    signed = loop(f"call_1__thought__{'A' * 40}")
    assert (await rig.sent(way, signed))["messages"] == signed
    assert len((await rig.sent(way, loop("x" * 41)))["messages"][2]["tool_call_id"]) == 9


async def test_an_id_that_a_compatible_messages_server_issued(rig):
    rig, use = await rig("anthropic"), {**USE, "id": "functions.get:0"}
    rig.plays(*wire.anthropic_reply(use, stop="tool_use"))
    for way in WAYS:
        await rig.ask(way, repr(way), tools=["get"])
        sent = await rig.sent(way, loop(use["id"], prompt=repr(way)), tools=["get"])
        assert sent["messages"][1]["content"] == [use], way


@pytest.mark.parametrize(
    ("model", "upstream", "bridged"),
    [
        ("gpt-4o", {}, False),
        ("m", {"short_ids": True}, True),
        ("mistral-large", {}, True),
        ("Devstral-Small", {}, True),
        ("mistral-large", {"model_rules": []}, False),
        ("m", {"model_rules": ["no_user_after_tool"]}, True),
    ],
)
async def test_only_mistral_gets_a_line_between_a_result_and_the_user(
    rig, model, upstream, bridged
):
    rig = await rig(**upstream)
    wanted = ["user", "assistant", "tool", *["assistant"] * bridged, "user"]
    for way in WAYS:
        sent = await rig.sent(way, [*loop("abcDEF123"), user("Look")], model=model)
        assert [one["role"] for one in sent["messages"]] == wanted, way


async def test_an_image_after_a_result(rig):
    rig = await rig()
    said = [*loop(), user([{"type": "image_url", "image_url": {"url": "https://a.example/i"}}])]
    for way in ways("openai"):
        assert (await rig.sent(way, said))["messages"] == said


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_long_tool_name_has_one_spelling(rig, api):
    rig, name = await rig(api), "n" * 75
    rig.plays(*(saying("OK") if api == "openai" else message()))
    for way in WAYS:
        await rig.sent(way, loop(name=name), tools=[name])
        assert rig.backend.requests[-1].raw.count(f'"{name}"'.encode()) == 2, way


@pytest.mark.parametrize(
    "blocks",
    [
        [{**SIGNED, "signature": ""}, USE],
        [USE],
        [words("\n\n"), SIGNED, USE],
        [SIGNED, USE, SEARCH],
        [SIGNED, USE, words("Meanwhile.")],
    ],
)
async def test_a_reply_goes_back_to_the_upstream_that_gave_it(rig, blocks):
    rig = await rig("anthropic")
    rig.plays(*wire.anthropic_reply(*blocks, stop="tool_use"))
    assert (await rig.ask(Way("anthropic", True), **THINKS)).document["content"] == blocks
    rig.plays(*message())
    await arrives_unchanged(rig, [user("Hi"), assistant(blocks), RESULT], **THINKS)


async def test_unsigned_thinking_goes_to_no_other_upstream(rig):
    chat, claude, way = await rig(), await rig("anthropic", name="other"), Way("anthropic", True)
    chat.plays(*saying(wire.chunk({"reasoning_content": "Hm"}), "A"))
    content = (await chat.ask(way)).document["content"]
    claude.plays(*message())
    said = [user("Hi"), assistant(content), user("More")]
    assert (await claude.sent(way, said))["messages"][1] == assistant([words("A")])


@pytest.mark.parametrize(
    ("messages", "settings"),
    [
        ([user("Hi"), {"role": "system", "content": [], "output_config": {"effort": "low"}}], {}),
        ([user("Hi"), {"role": "system", "content": "Be brief."}], {"system": "Be kind."}),
        ([RESULT], {"thread": {"type": "continue", "previous_message_id": "msg_0"}}),
        (
            [
                user("Hi"),
                assistant([words("A"), USE]),
                assistant([{**USE, "id": "toolu_2"}]),
                user([*RESULT["content"], {"type": "tool_result", "tool_use_id": "toolu_2"}]),
            ],
            {},
        ),
        ([user("A"), user("B"), assistant("C"), assistant("D")], {}),
        ([user([{"type": "novel", "a": 1}]), assistant([{"type": "novel"}]), user("B")], {"x": 1}),
        (
            [user("Hi"), assistant([{**SIGNED, "signature": ""}, USE]), RESULT],
            {"model": "deepseek-chat", **THINKS},
        ),
    ],
)
async def test_valid_messages_requests(rig, messages, settings):
    rig = await rig("anthropic")
    rig.plays(*message())
    await arrives_unchanged(rig, messages, **settings)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("mistral-large", [user("Hi"), assistant([words("A")], tool_calls=[]), user("More")]),
        ("google/gemini-2.5-flash", loop("x" * 50)),
    ],
)
async def test_what_only_some_models_refuse_is_repaired_only_for_the_others(rig, model, said):
    rig = await rig()
    for way in ways("openai"):
        assert (await rig.sent(way, said, model=model))["messages"] == said
        assert (await rig.sent(way, said, model="gpt-4o"))["messages"] != said


async def test_a_repair_leaves_the_other_messages_as_they_were(rig):
    rig, way = await rig(), Way("cards", True)
    said = [{"role": "developer", "content": [words("A")], "name": "d"}, *loop(text="")]
    path, body = request_for(way, [*said, loop("call_2")[1]])
    await rig.send(way, path, body)
    assert rig.backend.messages[:-1] == body["messages"]
    assert rig.backend.messages[-1]["tool_call_id"] == "call_2"
