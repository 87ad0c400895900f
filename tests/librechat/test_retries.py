"""One backend request for each turn, on one proxy or two."""

import asyncio

import pytest

from tests.librechat.client import asking
from tests.server.test_memory import open_streams_are
from tests.support.backend import HANG, Head
from tests.support.proxy import until
from tests.support.wire import user
from toolcards.clients.librechat import claims


async def test_a_retry_after_a_failure_is_refused_with_the_failure(launch, backend, any_store):
    one, two = await launch(store=any_store), await launch(store=any_store)
    options = asking(message_id="m1")
    options["headers"]["authorization"] = "Bearer secret-key"
    backend.send(Head(502, "text/plain"), b"Crashed on secret-key")
    assert (await one.post(**options)).status_code == 502
    for proxy in (one, two):
        retry = await proxy.post(**options)
        assert retry.status_code == 409
        assert "502: Crashed on [key]. It was not sent again" in retry.json()["error"]["message"]
    assert len(backend.requests) == 1


@pytest.fixture
def twin_seconds(monkeypatch):
    """Sets how long a twin may take, so that no test depends on the machine's speed."""
    return lambda seconds: monkeypatch.setattr(claims, "TWIN_SECONDS", seconds)


async def test_side_by_side_gets_two_sessions_and_no_third_request_goes_through(
    launch, backend, any_store, twin_seconds
):
    twin_seconds(60)
    proxies = [await launch(store=any_store), await launch(store=any_store)] * 3
    responses = await asyncio.gather(*(p.post(**asking(message_id="m1")) for p in proxies))
    assert sorted(response.status_code for response in responses) == [200, 200, *[409] * 4]
    assert len({seen.headers["x-session-id"] for seen in backend.requests}) == 2


async def test_a_repeat_that_comes_later_is_no_twin_even_if_the_first_is_still_running(
    launch, backend, any_store, twin_seconds
):
    twin_seconds(0)
    one, two = await launch(store=any_store), await launch(store=any_store)
    backend.say("Working", HANG)
    async with one.open(**asking(message_id="m1")):
        for proxy in (one, two):
            assert (await proxy.post(**asking(message_id="m1"))).status_code == 409
    assert len(backend.requests) == 1


@pytest.mark.parametrize(("status", "retried"), [(429, 200), (502, 409)])
async def test_a_twin_is_retried_only_if_the_backend_turned_it_down(
    launch, backend, any_store, twin_seconds, status, retried
):
    twin_seconds(60)
    one, two = await launch(store=any_store), await launch(store=any_store)
    await one.chat(**asking(message_id="m1"))
    backend.send(Head(status, "text/plain"), b"No")
    statuses = [(await p.post(**asking(message_id="m1"))).status_code for p in (two, one, two)]
    assert statuses == [status, retried, 409]


async def test_a_retry_after_a_lost_connection_is_refused(proxy, backend):
    backend.send(HANG)
    first = asyncio.create_task(proxy.post(**asking(message_id="m1")))
    await until(lambda: backend.requests)
    first.cancel()
    await until(lambda: open_streams_are(proxy, 0))
    assert (await proxy.post(**asking(message_id="m1"))).status_code == 409


async def test_regenerate_other_users_and_later_steps_go_through(proxy, backend):
    await proxy.chat(**asking(message_id="m1"))
    await proxy.chat(**asking(message_id="m2"))
    await proxy.chat([user("Hi"), user("More")], **asking(message_id="m1"))
    other = asking(message_id="m1")
    other["headers"]["x-user-id"] = "user-2"
    await proxy.chat(**other)
    assert len(backend.requests) == 4


async def test_a_turn_that_the_backend_turned_down_may_be_retried(launch, backend, any_store):
    one, two = await launch(store=any_store), await launch(store=any_store)
    for proxy in (one, two):
        backend.send(Head(429, "text/plain"), b"Later")
        assert (await proxy.post(**asking(message_id="m1"))).status_code == 429
    assert (await one.chat(**asking(message_id="m1"))).text == "OK"


async def test_a_turn_that_never_reached_the_backend_may_be_retried(launch, backend):
    proxy = await launch()
    await backend.__aexit__()
    for _ in range(2):
        response = await proxy.post(**asking(message_id="m1"))
        assert response.json()["error"]["code"] == "upstream_unreachable"


@pytest.mark.parametrize("message_id", [None, "{{LIBRECHAT_BODY_MESSAGEID}}"])
async def test_without_a_message_id_only_a_quick_repeat_of_a_failure_is_refused(
    proxy, backend, message_id
):
    options = asking(message_id=message_id)
    await proxy.chat(**options)
    backend.send(Head(500, "text/plain"), b"No")
    assert [(await proxy.post(**options)).status_code for _ in range(2)] == [500, 409]
    assert len(backend.requests) == 2
