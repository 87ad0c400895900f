"""A client's request with the backend that is to answer it."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from toolcards.backends.backend import Backend
from toolcards.history.memory import user_of
from toolcards.history.rebuild import History
from toolcards.model.caller import Caller
from toolcards.model.request import Request
from toolcards.model.session import Session
from toolcards.protocols.api import Outgoing

T = TypeVar("T")

# A request of more bytes is worked on in a thread, so that other streams keep flowing.
LARGE_BODY = 256 * 1024


async def work_on(is_large: bool, work: Callable[[], T]) -> T:
    """Run work whose cost grows with the size of a request."""
    return await asyncio.to_thread(work) if is_large else work()


def new_token() -> str:
    """Ids in the order of time lie together in the store's indexes. This one is no secret."""
    return f"{time.time_ns() >> 20:011x}{random.getrandbits(52):013x}"


@dataclass(frozen=True)
class RoutedRequest:
    """Nothing here contacts the backend."""

    backend: Backend
    caller: Caller
    tenant: str
    request: Request
    # The name of the client's view, and the body that it sent.
    view: str
    received: bytes
    token: str = field(default_factory=new_token)

    @property
    def reply_id(self) -> str:
        """The id of the turn that it starts, if it starts one."""
        return f"reply_{self.token}"

    @property
    def is_large(self) -> bool:
        return len(self.received) > LARGE_BODY

    @property
    def user(self) -> str:
        return user_of(self.tenant, self.request.user)

    @property
    def is_local_task(self) -> bool:
        tasks = self.backend.settings.tasks or self.backend.api.tasks
        return self.request.task and tasks == "local"

    def dump(self, history: History, session: Session) -> Outgoing:
        backend, session = self.backend, replace(session, reply=self.reply_id)
        return backend.api.dump_request(self.request, history, backend.settings, session)
