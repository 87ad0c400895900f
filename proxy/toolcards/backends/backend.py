"""What a run needs of a backend, whatever its transport and protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from toolcards.backends.scrubber import Scrubber
from toolcards.jsontext import Json
from toolcards.model.caller import Caller
from toolcards.model.events import Event, Failure
from toolcards.protocols.api import Api, Outgoing
from toolcards.protocols.upstream import Upstream


class Sink(Protocol):
    """Where a backend's reply goes."""

    @property
    def cancelled(self) -> Failure | None:
        """Why the turn was cancelled, if it was. The backend's task is then cancelled too."""

    @property
    def relies_on_session(self) -> bool:
        """Whether the request leaves out history that the backend is taken to have."""

    def sending(self) -> None:
        """The request is about to go out. From here on, the backend may have run tools."""

    def accepted(self, headers: Mapping[str, str]) -> None:
        """The backend has taken the turn. `headers` are for the client."""

    def send(self, events: list[Event]) -> bool:
        """Pass events on. An empty list shows that the backend is alive.

        False means that the reply has ended, or that `drain` must come before any more.
        """

    async def drain(self) -> None:
        """Wait until the client has caught up."""


@dataclass
class Listing:
    """An upstream's answer when it is asked for its models. Status 0 means that none came."""

    status: int
    body: bytes
    headers: dict[str, str]
    models: list[Json] | None


class SessionLostError(Exception):
    """The backend no longer has the session, and has run nothing."""


class Backend(ABC):
    def __init__(self, settings: Upstream, api: Api, scrubber: Scrubber) -> None:
        self.settings = settings
        self.api = api
        self.rules = api.rules(settings)
        self.scrubber = scrubber

    @abstractmethod
    async def run(self, outgoing: Outgoing, caller: Caller, sink: Sink) -> None:
        """Run one turn, once, and send its events up to `End`. Raises SessionLostError."""

    async def abandon(self, handle: Json) -> None:
        """No answer will come to the approvals that the reply with this handle asked for."""
        return

    @abstractmethod
    async def models(self, caller: Caller) -> Listing: ...

    def unlisted_models(self) -> Listing:
        """For a backend that has no list: its name, unless the config names its models."""
        return Listing(200, b"", {}, [] if self.settings.models else [{"id": self.settings.name}])

    @abstractmethod
    async def close(self) -> None: ...
