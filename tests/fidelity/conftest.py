from contextlib import AsyncExitStack

import pytest

from tests.fidelity.views import WAYS, Clients


class Rig:
    """A proxy with a client of each view, in front of the scripted backend."""

    def __init__(self, backend, proxy, clients):
        self.backend, self.proxy, self.ask, self.send = backend, proxy, clients.ask, clients.send

    def plays(self, *script):
        self.backend.responder = lambda seen: script

    async def each(self, wanted, of, ways=WAYS, **request):
        """Asks in each way, and checks that `of(reading)` is what is wanted in all of them."""
        found = {way: of(await self.ask(way, **request)) for way in ways}
        assert found == dict.fromkeys(ways, wanted)

    async def sent(self, way, *args, **request):
        """The body that the backend gets."""
        reading = await self.ask(way, *args, **request)
        assert not reading.error
        return self.backend.requests[-1].body


@pytest.fixture
async def rig(launch, backend):
    """`await rig(api, ...)` takes the settings of the upstream."""
    async with AsyncExitStack() as stack:

        async def start(api="openai", environ=None, key="key", **upstream):
            proxy = await launch({"api": api, **upstream}, environ)
            return Rig(backend, proxy, await stack.enter_async_context(Clients(proxy.url, key)))

        yield start
