import re

from tests.viewer.support import ADMIN
from toolcards.viewer.api import Api

PAGES = ["/", "/static/main.js"]


def api_paths():
    """Every route there is, so that a new one cannot be left out."""
    routes = Api.routes(object.__new__(Api))
    return [re.sub(r"\{.*?\}", "1", route.path) for route in routes]


async def statuses(proxy, paths, headers=None):
    found = set()
    for path in paths:
        method = "POST" if path.endswith("/answer") else "GET"
        async with proxy.http.stream(method, path, headers=headers) as response:
            found.add(response.status_code)
    return found


async def test_with_a_token_set_every_api_route_needs_it(launch):
    proxy = await launch(environ={**ADMIN, "TOOLCARDS_CLIENT_KEYS": "client"})
    assert await statuses(proxy, PAGES) == {200}
    for headers in ({}, {"authorization": "Bearer client"}):
        assert await statuses(proxy, api_paths(), headers) == {401}
    right = {"authorization": "Bearer open-sesame"}
    assert await statuses(proxy, api_paths(), right) == {200, 400, 404}
    assert await statuses(proxy, ["/api/cards", "/api/feed"], right) == {200}


async def test_off_loopback_it_is_off_without_a_token(launch):
    everything = [*PAGES, "/api/cards", *api_paths()]
    # The test server listens on loopback whatever the config says.
    assert await statuses(await launch(host="0.0.0.0"), everything) == {404}
    assert await statuses(await launch(), everything, {"x-forwarded-for": "192.0.2.1"}) == {404}
    with_token = await launch(host="0.0.0.0", environ=ADMIN)
    assert await statuses(with_token, PAGES) == {200}
    assert await statuses(with_token, api_paths()) == {401}


async def test_another_origin_gets_nothing_even_if_it_may_chat(launch):
    proxy = await launch(allowed_origins=["http://app.test"])
    assert await statuses(proxy, api_paths(), {"origin": "http://app.test"}) == {403}


async def test_static_files_lead_nowhere_else(launch):
    proxy = await launch(environ=ADMIN)
    assert await statuses(proxy, ["/static/%2e%2e/api.py", "/static/%2e%2e/api/cards"]) == {404}


async def test_everything_is_served_under_the_policy(proxy):
    for path in [*PAGES, "/static/logo.svg", "/api/cards"]:
        headers = (await proxy.http.get(path)).headers
        policy = headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"
    assert headers["cache-control"] == "no-store"
