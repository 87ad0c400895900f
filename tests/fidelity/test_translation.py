"""A request in another API suits its model, and what cannot be said there is refused by name."""

import pytest

from tests.fidelity.frames import message
from tests.fidelity.views import Way, request_for, ways
from tests.support.wire import assistant, user

TO_MESSAGES = ways("openai", "ai-sdk", "ag-ui")
TO_CHAT = ways("anthropic", "ai-sdk", "ag-ui")
CHAT, MESSAGES = Way("cards", True), Way("anthropic", True)
SAMPLING = {"temperature": 0.5, "top_p": 0.9}
SCHEMA = {"type": "object", "properties": {}}


@pytest.fixture
async def claude(rig):
    started = await rig("anthropic")
    started.plays(*message())
    return started


def settings_of(body):
    rest = ("model", "messages", "stream", "stream_options")
    return {key: value for key, value in body.items() if key not in rest}


@pytest.mark.parametrize(
    "model",
    ["claude-opus-4-7", "us.anthropic.claude-opus-4-8-v1", "claude-sonnet-5", "claude-4.7-opus"],
)
async def test_newer_claude_models_think_adaptively_and_take_no_sampling(claude, model):
    for way in TO_MESSAGES:
        sent = await claude.sent(way, model=model, reasoning_effort="max", top_k=5, **SAMPLING)
        wanted = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}
        assert settings_of(sent) == {"max_tokens": 8192, **wanted}, way


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("claude-opus-4-1-20250805", {"temperature": 0.5}),
        ("claude-sonnet-4.6", {"temperature": 0.5}),
        ("claude-sonnet-4-20250514", SAMPLING),
        ("claude-3-7-sonnet-latest", SAMPLING),
    ],
)
async def test_some_take_one_sampling_setting(claude, model, wanted):
    for way in TO_MESSAGES:
        sent = await claude.sent(way, model=model, max_tokens=9, **SAMPLING)
        assert settings_of(sent) == {"max_tokens": 9, **wanted}, way
    assert (await claude.sent(CHAT, model=model, top_p=0.9))["top_p"] == 0.9


async def test_older_ones_get_a_budget(claude):
    sent = await claude.sent(
        CHAT, model="claude-haiku-4-5", reasoning={"effort": "low"}, **SAMPLING
    )
    thinking = {"type": "enabled", "budget_tokens": 2048}
    assert settings_of(sent) == {"thinking": thinking, "max_tokens": 8192 + 2048}


@pytest.mark.parametrize(
    ("model", "upstream", "wanted"),
    [
        ("gpt-5", {}, {"max_completion_tokens": 9}),
        ("o4-mini", {}, {"max_completion_tokens": 9}),
        ("openai/o3", {}, {"max_completion_tokens": 9}),
        ("prod-gpt-5.2", {}, {"max_completion_tokens": 9}),
        ("gpt-4o", {}, {"max_tokens": 9, **SAMPLING}),
        ("gpt-5", {"model_rules": []}, {"max_tokens": 9, **SAMPLING}),
        ("m", {"model_rules": ["max_completion_tokens"]}, {"max_completion_tokens": 9, **SAMPLING}),
    ],
)
async def test_the_token_limit_has_the_models_name_for_it(rig, model, upstream, wanted):
    rig = await rig(**upstream)
    for way in TO_CHAT:
        sent = await rig.sent(way, model=model, max_tokens=9, **SAMPLING)
        assert settings_of(sent) == wanted, way


async def test_rules_do_not_touch_a_request_in_the_upstreams_own_api(rig, claude):
    sent = await claude.sent(MESSAGES, model="claude-opus-4-7", **SAMPLING)
    assert settings_of(sent) == {"max_tokens": 99, **SAMPLING}
    chat = await rig()
    chat.backend.say("OK")
    sent = await chat.sent(CHAT, model="gpt-5", max_tokens=9, **SAMPLING)
    assert settings_of(sent) == {"max_tokens": 9, **SAMPLING}


@pytest.mark.parametrize(
    ("model", "effort", "wanted"),
    [
        ("m", "low", "low"),
        ("gpt-5.2", "max", "xhigh"),
        ("gpt-5-mini", "max", "high"),
        ("o4-mini", "xhigh", "high"),
        ("gpt-4.1", "high", None),
    ],
)
async def test_effort_for_a_chat_model(rig, model, effort, wanted):
    sent = await (await rig()).sent(MESSAGES, model=model, output_config={"effort": effort})
    assert sent.get("reasoning_effort") == wanted


async def test_a_later_system_message_becomes_the_users(rig):
    def system(text):
        return {"role": "system", "content": text}

    rig = await rig()
    said = [system("A"), user("Hi"), assistant("Yes?"), system("B"), user("More")]
    for way in TO_CHAT:
        sent = await rig.sent(way, said, model="Qwen3")
        assert sent["messages"] == [*said[:3], user("B"), user("More")], way
    sent = await rig.sent(MESSAGES, said[:2], system="Top")
    assert sent["messages"] == [system("Top\n\nA"), user("Hi")]


async def test_a_long_user_id_is_shortened_the_same_way_each_time(rig):
    rig = await rig()
    ids = ["u" * 176, "u" * 176, "u" * 175 + "v", "short"]
    got = [(await rig.sent(MESSAGES, metadata={"user_id": one}))["user"] for one in ids]
    assert got[0] == got[1] != got[2]
    assert (len(got[0]) <= 64, got[3]) == (True, "short")


async def test_a_user_id_for_anthropic(claude):
    assert len((await claude.sent(CHAT, user="u" * 300))["metadata"]["user_id"]) <= 256
    assert (await claude.sent(CHAT, safety_identifier="u"))["metadata"] == {"user_id": "u"}


async def test_strict_and_allowed_tools_for_anthropic(claude):
    path, body = request_for(CHAT, [user("Hi")], ["a", "b"])
    body["tools"][0]["function"]["strict"] = True
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "a"}}]}
    body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    await claude.send(CHAT, path, body)
    sent = claude.backend.requests[-1].body
    assert sent["tools"] == [{"name": "a", "strict": True, "input_schema": SCHEMA}]
    assert sent["tool_choice"] == {"type": "any"}


async def test_strict_and_a_schema_for_a_chat_upstream(rig):
    rig, shape = await rig(), {"type": "json_schema", "schema": SCHEMA}
    path, body = request_for(MESSAGES, [user("Hi")], ["a"], output_config={"format": shape})
    body["tools"][0]["strict"] = True
    await rig.send(MESSAGES, path, body)
    sent = rig.backend.requests[-1].body
    assert sent["tools"][0]["function"] == {"name": "a", "strict": True, "parameters": SCHEMA}
    assert sent["response_format"]["json_schema"]["schema"] == SCHEMA


@pytest.mark.parametrize(
    ("api", "fields", "name"),
    [
        ("anthropic", {"logprobs": True}, "logprobs"),
        ("anthropic", {"web_search_options": {}}, "web_search_options"),
        ("anthropic", {"audio": {"format": "wav"}}, "audio"),
        ("anthropic", {"functions": [{"name": "f"}]}, "functions"),
        ("anthropic", {"moderation": {"model": "m"}}, "moderation"),
        ("anthropic", {"tools": [{"type": "custom", "custom": {"name": "sql"}}]}, "sql"),
        ("openai", {"mcp_servers": [{"name": "s"}]}, "mcp_servers"),
        ("openai", {"container": "c"}, "container"),
        ("openai", {"thread": {"type": "create"}}, "thread"),
        ("openai", {"compaction": {"type": "summarize"}}, "compaction"),
        (
            "openai",
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "web_search",
        ),
    ],
)
async def test_what_has_no_counterpart_is_refused_by_name(rig, api, fields, name):
    rig = await rig(api)
    for stream in (True, False):
        way = Way("cards" if api == "anthropic" else "anthropic", stream)
        path, body = request_for(way, [user("Hi")])
        reading = await rig.send(way, path, {**body, **fields})
        assert (reading.status, name in reading.error["message"]) == (400, True)
    assert not rig.backend.requests
