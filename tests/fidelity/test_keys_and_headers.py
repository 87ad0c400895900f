"""The proxy's own key reaches no client, and headers travel as each side needs."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.fidelity.frames import document, event, message, words
from tests.fidelity.views import WAYS, Way, request_for, ways
from tests.support import wire
from tests.support.backend import Backend, Head, saying

KEY = "sk-held/0123456789+abcdef"
HELD = {"key_env": "HELD", "environ": {"HELD": KEY}}
REFUSAL = {"error": {"type": "authentication_error", "message": f"Bad key {KEY}"}}
SPELLED = json.dumps(REFUSAL).encode()
JSON = Head(401, "application/json")
QUOTING = {
    "an error response": document(REFUSAL, 401),
    "a 200 body": document(REFUSAL),
    "an error event": [event("error", **REFUSAL)],
    "two reads": [event("error", **REFUSAL)[:-12], 0.01, event("error", **REFUSAL)[-12:]],
    "escaped slashes": [JSON, SPELLED.replace(b"/", b"\\/")],
    "an escaped plus": [JSON, SPELLED.replace(b"+", b"\\u002B")],
    "a URL": [Head(404, "text/plain"), f"Bad key {quote(KEY, safe='')}".encode()],
}


async def post(rig, way, headers=None):
    path, body = request_for(way, [wire.user("Hi")])
    return await rig.proxy.http.post(path, json=body, headers=headers)


def assert_not_stored(proxy):
    files = [path for path in Path(proxy.store).parent.glob("store.db*") if path.is_file()]
    assert files
    assert not any(b"0123456789+abcdef" in file.read_bytes() for file in files)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("place", QUOTING)
async def test_a_key_that_an_error_quotes(rig, api, place):
    rig = await rig(api, **HELD)
    rig.plays(*QUOTING[place])
    for way in WAYS:
        said = (await post(rig, way)).text
        assert ("Bad key [key]" in said, "sk-held" in said) == (True, False), way
    assert_not_stored(rig.proxy)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_key_that_a_reply_quotes(rig, api):
    rig, text = await rig(api, **HELD), f"{'Sorry. ' * 9}{KEY} is bad."
    rig.plays(*(saying(text) if api == "openai" else wire.anthropic_reply(words(text))))
    await rig.each(text.replace(KEY, "[key]"), lambda reading: reading.text)
    assert_not_stored(rig.proxy)


@pytest.mark.parametrize("status", [200, 401])
async def test_a_key_on_the_other_routes(rig, status):
    rig = await rig(**HELD)
    rig.backend.models = None
    rig.plays(*document(REFUSAL, status))
    for response in (await rig.proxy.http.get("/v1/models"), await rig.proxy.http.post("/v1/x")):
        assert "Bad key [key]" in response.text


@pytest.mark.parametrize(
    ("sent", "wanted"),
    [
        ({"authorization": "Bearer k"}, {"authorization": "Bearer k", "x-api-key": "k"}),
        ({"x-api-key": "k"}, {"x-api-key": "k"}),
        ({"authorization": "Bearer sk-ant-api1"}, {"x-api-key": "sk-ant-api1"}),
        ({"authorization": "Bearer sk-ant-oat1"}, {"authorization": "Bearer sk-ant-oat1"}),
    ],
)
async def test_the_key_of_a_messages_client(rig, sent, wanted):
    rig = await rig("anthropic")
    rig.plays(*message())
    for way in ways("anthropic"):
        await post(rig, way, sent)
        got = rig.backend.requests[-1].headers
        assert {name: got[name] for name in ("authorization", "x-api-key") if name in got} == wanted


@pytest.mark.parametrize(
    ("api", "name", "value"),
    [("openai", "api-key", KEY), ("anthropic", "Authorization", f"Bearer {KEY}")],
)
async def test_key_header(rig, api, name, value):
    rig = await rig(api, key_header=name, **HELD)
    await post(rig, Way("cards", True), {"authorization": "Bearer callers"})
    got = rig.backend.requests[0].headers
    keys = {n: got[n] for n in ("authorization", "x-api-key", "api-key") if n in got}
    assert keys == {name.lower(): value}


@pytest.mark.parametrize("status", [200, 429])
async def test_the_upstreams_session_and_request_ids_are_returned(rig, status):
    rig, ids = await rig(), {"X-Hermes-Session-Id": "s1", "x-request-id": "r1"}
    rig.plays(Head(status, headers=ids), *saying("A"))
    names = "x-hermes-session-id", "x-upstream-request-id"
    await rig.each(("s1", "r1"), lambda reading: wire.pick(reading.headers, *names))


async def test_chats_follow_a_model_that_has_moved(launch, backend):
    async with Backend() as other:
        other.models = []
        upstreams = [{"name": "a", "url": backend.url}, {"name": "b", "url": other.url}]
        proxy = await launch(upstreams=upstreams)
        await proxy.chat()
        backend.models, other.models = [], ["m"]
        await proxy.http.get("/v1/models")
        await proxy.chat()
        assert (len(backend.requests), len(other.requests)) == (1, 1)


async def test_a_card_has_no_input_delta_which_claude_code_refuses(rig):
    rig = await rig()
    rig.plays(*saying(wire.done(1, "f(a=1)", "r")))
    said = (await post(rig, Way("anthropic", True))).text
    assert ('"input":{"a":1}' in said, "input_json_delta" in said) == (True, False)


async def test_a_stream_that_is_cut_at_once_has_a_block_without_which_claude_code_retries(rig):
    rig = await rig()
    rig.plays(wire.ROLE)
    kinds = re.findall("event: (.*)", (await post(rig, Way("anthropic", True))).text)
    assert kinds == ["message_start", "content_block_start", "content_block_stop", "error"]


async def test_a_cut_stream_has_the_one_error_type_that_claude_code_does_not_retry(rig):
    rig = await rig()
    rig.plays(wire.ROLE, "Half")
    error = (await rig.ask(Way("anthropic", True))).error
    assert wire.pick(error, "type", "code") == ("invalid_request_error", "upstream_cut")
