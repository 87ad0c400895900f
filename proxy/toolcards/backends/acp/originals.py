"""Fetching an attached file from Open WebUI, which sends a model only excerpts of it."""

import os

import aiohttp

from toolcards.backends.http import read_some
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.config.outbound import outbound_proxy
from toolcards.jsontext import load_object
from toolcards.protocols.upstream import Upstream

_SECONDS = 120


class NotFetchedError(Exception):
    """The message ends a sentence for the user."""


class Originals:
    def __init__(self, config: Config, keys: Keys, client: aiohttp.ClientSession) -> None:
        self._url = config.openwebui.url.rstrip("/")
        self._key = keys.openwebui
        self._most_bytes = config.limits.request_bytes
        self._client = client
        self._proxy = outbound_proxy(Upstream(name="openwebui", url=self._url), os.environ)

    async def fetch(self, file_id: str, user: str) -> bytes:
        """The key can read every user's files, and a user can type any id."""
        if not self._url:
            raise NotFetchedError("the proxy has no openwebui.url to fetch it from")
        if not user:
            raise NotFetchedError("Open WebUI did not say who you are")
        if (load_object(await self._get(file_id)) or {}).get("user_id") != user:
            raise NotFetchedError("it is not a file of yours")
        return await self._get(f"{file_id}/content")

    async def _get(self, path: str) -> bytes:
        try:
            async with self._client.get(
                f"{self._url}/api/v1/files/{path}",
                headers={"authorization": f"Bearer {self._key}"},
                proxy=self._proxy or None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=_SECONDS),
            ) as response:
                if response.status == 404:
                    raise NotFetchedError("it is not a file of yours")
                if response.status != 200:
                    raise NotFetchedError(f"Open WebUI answered the proxy with {response.status}")
                data = await read_some(response, self._most_bytes + 1)
        except (aiohttp.ClientError, TimeoutError):
            raise NotFetchedError("the proxy could not fetch it from openwebui.url") from None
        if len(data) > self._most_bytes:
            raise NotFetchedError(f"it is over limits.request_bytes ({self._most_bytes})")
        return data
