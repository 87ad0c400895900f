"""Signed users: checking the token with which a chat client vouches for its user."""

import asyncio
import logging
import time
from math import inf

import aiohttp
import jwt

from toolcards.backends.http import read_some
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.jsontext import Json, load_object, objects
from toolcards.model.request import RequestError

log = logging.getLogger("toolcards")

CHALLENGE = {"www-authenticate": "Bearer"}
_SHARED = "HS256"
_PUBLIC = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
_LONGEST_SUBJECT = 255  # as in OpenID Connect
_KEYS_SECONDS = 300.0
# Tokens with made-up key ids cannot make the proxy ask more often than this.
_RETRY_SECONDS = 10.0
_FETCH_SECONDS = 10.0
_KEY_SET_BYTES = 1024 * 1024
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidSignatureError: "its signature is wrong",
    jwt.InvalidIssuerError: "its issuer is not user_jwt_issuer",
    jwt.InvalidAudienceError: "its audience is not user_jwt_audience",
    jwt.InvalidAlgorithmError: "the proxy does not take its algorithm",
    jwt.exceptions.InvalidSubjectError: "its sub is not a string",
}


def _refused(cause: str) -> RequestError:
    message = f"The user's token was refused: {cause}."
    return RequestError(401, "invalid_user_token", message, CHALLENGE)


class UserTokens:
    def __init__(self, config: Config, keys: Keys) -> None:
        self._config = config
        self._secret = keys.user_secret
        self._published = PublishedKeys(config.user_jwks_url, keys.jwks_proxy)

    async def claims(self, token: str) -> Json:
        """Raises RequestError, whose message quotes nothing of the token."""
        if not token:
            message = f"The proxy needs a signed user token in {self._config.user_jwt_header}."
            raise RequestError(401, "missing_user_token", message, CHALLENGE)
        try:
            claims = await self._decode(token)
        except jwt.MissingRequiredClaimError as error:
            raise _refused(f"it has no {error.claim}") from None
        except (jwt.PyJWTError, RecursionError, OverflowError, TypeError) as error:
            raise _refused(_CAUSES.get(type(error), "it is not a well-formed JWT")) from None
        user = claims["sub"]
        # It goes into headers, where a value that begins with {{ counts as not filled in.
        plain = user.isascii() and user.isprintable() and not user.startswith("{{")
        if not (plain and 0 < len(user) <= _LONGEST_SUBJECT):
            raise _refused(f"its sub is not an id of up to {_LONGEST_SUBJECT} ASCII characters")
        return claims

    async def _decode(self, token: str) -> Json:
        header, config = jwt.get_unverified_header(token), self._config
        shared = header.get("alg") == _SHARED
        # The client's clock may be a second ahead, which makes a fresh token's iat a future time.
        options: jwt.types.Options = {
            "require": ["exp", "sub"],
            "verify_iat": False,
            "verify_aud": not shared,
        }
        if shared and self._secret:
            return jwt.decode(token, self._secret, [_SHARED], options)
        if not (config.user_jwks_url and header.get("alg") in _PUBLIC):
            raise jwt.InvalidAlgorithmError
        key = await self._published.find(header.get("kid"))
        issuer, audience = config.user_jwt_issuer, config.user_jwt_audience
        return jwt.decode(token, key, _PUBLIC, options, issuer=issuer, audience=audience)


class PublishedKeys:
    """An OpenID provider's keys. PyJWT's own client would hold a thread for each waiting chat."""

    def __init__(self, url: str, proxy: str) -> None:
        self._url = url
        self._proxy = proxy or None
        self._keys: list[jwt.PyJWK] = []
        self._failed = False
        self._fetched_at = self._tried_at = -inf
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None) -> jwt.PyJWK:
        known = self._known(key_id)
        stale = time.monotonic() - self._fetched_at > _KEYS_SECONDS
        if not known or (stale and not self._fetching.locked()):
            async with self._fetching:
                if time.monotonic() - self._tried_at > _RETRY_SECONDS:
                    await self._refresh()
        if key := self._known(key_id):
            return key
        if self._failed:
            message = "The proxy cannot read user_jwks_url, so it cannot check the user's token."
            retry = {"retry-after": f"{_RETRY_SECONDS:.0f}"}
            raise RequestError(503, "user_keys_unavailable", message, retry)
        raise _refused("its key is not among those at user_jwks_url")

    def _known(self, key_id: str | None) -> jwt.PyJWK | None:
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.key_id == key_id), None)

    async def _refresh(self) -> None:
        """While the provider is down, the keys that it gave last stay in use."""
        try:
            listed = objects((await self._fetch()).get("keys"))
            self._keys = jwt.PyJWKSet([key for key in listed if key.get("use") != "enc"]).keys
        except (aiohttp.ClientError, TimeoutError, jwt.PyJWTError) as error:
            # The error's own text may hold the outbound proxy's password.
            status = f" ({error.status})" if isinstance(error, aiohttp.ClientResponseError) else ""
            log.error("Cannot read user_jwks_url: %s%s.", type(error).__name__, status)
            self._failed = True
        else:
            self._failed, self._fetched_at = False, time.monotonic()
        self._tried_at = time.monotonic()

    async def _fetch(self) -> Json:
        async with (
            asyncio.timeout(_FETCH_SECONDS),
            aiohttp.ClientSession(raise_for_status=True) as client,
            client.get(self._url, proxy=self._proxy) as response,
        ):
            return load_object(await read_some(response, _KEY_SET_BYTES)) or {}
