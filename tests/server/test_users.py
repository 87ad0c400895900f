"""Signed users."""

import asyncio
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.backend import Backend, Head
from tests.support.proxy import until
from tests.support.stores import rows
from tests.support.wire import done, user
from toolcards.config.model import ConfigError
from toolcards.model.caller import Caller
from toolcards.store import schema

SECRET = "9f2c" * 16
SIGNED = {"TOOLCARDS_USER_JWT_SECRET": SECRET}
HEADER = "x-openwebui-user-jwt"
OPENID = {"iss": "https://login.test", "aud": "chat"}
PRIVATE = {"a": rsa.generate_private_key(65537, 2048), "b": ec.generate_private_key(ec.SECP256R1())}
ALGORITHM = {"a": "RS256", "b": "ES256"}


def token(key=SECRET, algorithm="HS256", headers=None, **claims):
    claims = {"sub": "ann", "iss": "open-webui", "exp": time.time() + 3600, **claims}
    given = {name: value for name, value in claims.items() if value is not None}
    return jwt.PyJWS().encode(json.dumps(given).encode(), key, algorithm, headers)


def openid_token(name="a", **claims):
    return token(PRIVATE[name], ALGORITHM[name], {"kid": name}, **{**OPENID, **claims})


def key_set(*names):
    def public(name):
        algorithm = jwt.get_algorithm_by_name(ALGORITHM[name])
        return {**algorithm.to_jwk(PRIVATE[name].public_key(), as_dict=True), "kid": name}

    return [Head(200, "application/json"), json.dumps({"keys": [*map(public, names)]}).encode()]


async def refusal(proxy, sent):
    response = await proxy.post(headers={HEADER: sent})
    return response.status_code, response.json()["error"]["message"]


async def test_the_user_is_the_subject_whatever_else_is_said(launch, backend):
    forwarded = ["X-User-Id", "X-OpenWebUI-User-Role"]
    proxy = await launch({"forward_headers": forwarded}, environ=SIGNED)
    plain = dict.fromkeys((*forwarded, "x-librechat-user-id", "x-openwebui-user-id"), "bob")
    sent = token(iat=time.time() + 5)
    await proxy.chat(headers={HEADER: sent, **plain}, user="bob", metadata={"user_id": "bob"})
    assert [row["user_id"] for row in rows(proxy.store, schema.replies)] == ["ann"]
    (seen,) = backend.requests
    assert (seen.body["user"], seen.headers["x-user-id"]) == ("ann", "ann")
    assert not [word for word in ("bob", sent) if word in f"{seen.headers}{seen.raw}"]


async def test_history_follows_the_subject_and_not_the_token(launch, backend):
    proxy = await launch(environ=SIGNED)
    backend.say("Read.", done(1, "read()", "Ann's diary"))
    await proxy.chat("Read", headers={HEADER: token()})
    chat = [user("Read"), {"role": "assistant", "content": "Read."}, user("Again")]
    await proxy.chat(chat, headers={HEADER: token(sub="bob"), "x-user-id": "ann"}, user="ann")
    assert "diary" not in backend.messages[1]["content"]
    await proxy.chat(chat, headers={HEADER: token(name="Ann")})
    assert "diary" in backend.messages[1]["content"]


async def test_a_bad_token_gets_401_with_the_cause(launch, backend):
    proxy = await launch(environ=SIGNED)
    for sent, cause in {
        "": "needs a signed user token in X-OpenWebUI-User-Jwt",
        "{{LIBRECHAT_OPENID_ID_TOKEN}}": "needs a signed user token",
        "a.b.c": "not a well-formed JWT",
        token(exp=time.time() - 2): "has expired",
        token(exp=None): "has no exp",
        token(exp=[]): "not a well-formed JWT",
        token(nbf=time.time() + 3000): "not valid yet",
        token("other" * 8): "signature is wrong",
        token(None, "none"): "algorithm",
        openid_token(): "algorithm",
        token(sub=None): "has no sub",
        token(sub=7): "sub is not a string",
        **dict.fromkeys((token(sub=s) for s in ("", "{{x", "a\r\nb", "x" * 256)), "not an id"),
    }.items():
        status, message = await refusal(proxy, sent)
        assert (status, cause in message) == (401, True), message
    assert not backend.requests


async def test_only_model_lists_and_the_relay_need_no_user(launch, backend):
    proxy = await launch(environ=SIGNED)
    chats = "/librechat/v1/chat/completions", "/v1/messages", "/v1/messages/count_tokens", "/ag-ui"
    for path in (*chats, "/ai-sdk/chat", "/v1/responses", "/v1/embeddings", "/v1/models/m"):
        assert (await proxy.http.post(path, json={})).status_code == 401, path
    assert (await proxy.http.get("/v1/responses/r")).status_code == 401
    assert not backend.requests
    for path in ("/v1/models", "/openwebui/v1/models", "/v1/models/m"):
        assert (await proxy.http.get(path)).status_code == 200
    ping, accept = {"jsonrpc": "2.0", "id": 1, "method": "ping"}, {"accept": "*/*"}
    assert (await proxy.http.post("/mcp", json=ping, headers=accept)).status_code == 200


async def test_a_token_does_not_stand_in_for_the_client_key(launch):
    proxy = await launch(environ={**SIGNED, "TOOLCARDS_CLIENT_KEYS": "k"})
    assert (await proxy.post(headers={HEADER: token()})).status_code == 401
    await proxy.chat(headers={HEADER: token(), "x-api-key": "k"})


async def test_an_upstream_gets_the_token_only_if_it_is_meant_to(launch, backend):
    sent = token()
    proxy = await launch({"forward_headers": [HEADER]}, environ=SIGNED)
    await proxy.chat(headers={HEADER: sent})
    assert backend.requests.pop().headers[HEADER] == sent
    proxy = await launch(environ=SIGNED, user_jwt_header="Authorization")
    headers = {"authorization": f"Bearer {sent}"}
    await proxy.chat(headers=headers)
    await proxy.http.get("/v1/models/m", headers=headers)
    await proxy.http.post("/v1/embeddings", headers=headers)
    assert [sent in str(seen.headers) for seen in backend.requests] == [False] * 3


@pytest.fixture
async def provider():
    async with Backend() as running:
        running.responder = lambda seen: key_set("a")
        yield running


@pytest.fixture
async def openid(launch, provider):
    names = {"user_jwt_issuer": OPENID["iss"], "user_jwt_audience": OPENID["aud"]}
    return await launch(user_jwks_url=f"{provider.url}/keys", **names)


async def test_openid_checks_the_key_issuer_and_audience(openid, provider):
    await openid.chat(headers={HEADER: openid_token()})
    for sent, cause in {
        openid_token(iss="https://login"): "issuer",
        openid_token(aud="mail"): "audience",
        openid_token(aud=None): "has no aud",
        openid_token("b"): "its key is not among",
        token(PRIVATE["b"], "ES256", {"kid": "a"}, **OPENID): "algorithm",
        token(headers={"kid": "a"}, **OPENID): "algorithm",
    }.items():
        status, message = await refusal(openid, sent)
        assert (status, cause in message) == (401, True), message
    assert len(provider.requests) == 1


async def test_a_slow_provider_is_asked_once_and_holds_up_nothing_else(openid, provider):
    provider.send(answer := asyncio.Event(), *key_set("a"))
    chats = asyncio.gather(*(openid.chat(headers={HEADER: openid_token()}) for _ in range(3)))
    await until(lambda: provider.requests)
    assert (await openid.http.get("/v1/models")).status_code == 200
    answer.set()
    assert ([chat.text for chat in await chats], len(provider.requests)) == (["OK"] * 3, 1)


async def test_keys_are_followed_through_an_outage_and_a_change(openid, provider, monkeypatch):
    monkeypatch.setattr("toolcards.server.users._RETRY_SECONDS", 0)
    monkeypatch.setattr("toolcards.server.users._KEYS_SECONDS", 0)
    provider.send(Head(500))
    assert (await refusal(openid, openid_token()))[0] == 503
    await openid.chat(headers={HEADER: openid_token()})
    provider.send(Head(200, "text/html"), b"<p>Down")
    await openid.chat(headers={HEADER: openid_token()})
    provider.responder = lambda seen: key_set("b")
    await openid.chat(headers={HEADER: openid_token("b")})
    assert (await refusal(openid, openid_token()))[0] == 401


async def test_openid_does_not_start_without_an_issuer_and_an_audience(launch):
    with pytest.raises(ConfigError, match="together"):
        await launch(user_jwks_url="http://127.0.0.1:1/keys", user_jwt_issuer="x")


@pytest.mark.parametrize(
    ("headers", "signed", "name"),
    [
        ({"x-openwebui-user-name": "Zo%C3%AB%20B", "x-user-name": "Other"}, "", "Zoë B"),
        ({"x-openwebui-user-name": "{{USER_NAME}}", "x-user-name": "Zo\xc3\xab"}, "", "Zoë"),
        ({"x-user-name": "Other"}, "100%41", "100%41"),
        ({"x-librechat-user-name": "Zo\xeb"}, "", "Zoë"),
        ({"x-librechat-user-name": "b64:5p2O"}, "", "李"),
        ({"x-librechat-user-name": "b64:5p2Ow=O="}, "", "b64:5p2Ow=O="),
        ({}, "", ""),
    ],
)
def test_a_users_name(headers, signed, name):
    caller = Caller(headers)
    caller.signed_name = signed
    assert caller.user_name == name
