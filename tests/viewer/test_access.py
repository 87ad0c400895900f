import asyncio
import os
import re
from subprocess import PIPE

import pytest

from tests.support.proxy import COMMAND, Client, clean_environ
from tests.viewer.support import ADMIN
from toolcards.config.model import ConfigError
from toolcards.viewer.api import Api

NO_TOKEN = {"TOOLCARDS_ADMIN_TOKEN": ""}
PAGES = ["/", "/static/main.js"]


def api_paths():
    """Every route there is, so that a new one cannot be left out."""
    routes = Api.routes(object.__new__(Api))
    return [re.sub(r"\{.*?\}", "1", route.path) for route in routes]


async def statuses(proxy, paths, headers=None):
    found = set()
    for path in paths:
        method = "POST" if path.endswith("/answer") else "GET"
        async with proxy.http.stream(method, path, headers=headers, auth=None) as response:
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


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
async def test_with_none_set_it_makes_one_and_keeps_it(launch, tmp_path, host):
    # The test server listens on loopback whatever the config says.
    settings = {"host": host, "environ": {**NO_TOKEN, "TOOLCARDS_CLIENT_KEYS": "client"}}
    proxy = await launch(**settings)
    assert await statuses(proxy, PAGES) == {200}
    for headers in ({}, {"authorization": "Bearer client"}, {"x-api-key": ""}):
        assert await statuses(proxy, api_paths(), headers) == {401}
    kept = tmp_path / "store.db-admin-token"
    assert kept.stat().st_mode & 0o777 == 0o600
    right = {"authorization": f"Bearer {kept.read_text().strip()}"}
    assert await statuses(proxy, ["/api/cards"], right) == {200}
    assert await statuses(await launch(**settings), ["/api/cards"], right) == {200}
    elsewhere = await launch(**settings, admin_token_file=str(tmp_path / "other"))
    assert await statuses(elsewhere, ["/api/cards"], right) == {401}


@pytest.mark.parametrize(
    ("text", "mode", "says"), [("known", 0o644, "Other users can"), ("\n", 0o600, "does not hold")]
)
async def test_a_token_file_that_guards_nothing_is_refused(launch, tmp_path, text, mode, says):
    kept = tmp_path / "store.db-admin-token"
    kept.write_text(text)
    kept.chmod(mode)
    with pytest.raises(ConfigError, match=says):
        await launch(environ=NO_TOKEN)


@pytest.mark.parametrize("on_terminal", [True, False])
@pytest.mark.slow
async def test_only_a_terminal_is_shown_the_link(backend, tmp_path, run, on_terminal):
    flags = "--upstream", backend.url, "--port", "0", "--store", str(tmp_path / "s.db")
    reading, writing = os.openpty() if on_terminal else os.pipe()
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "serve", *flags, env=clean_environ(**NO_TOKEN), stdout=writing, stderr=PIPE
    )
    try:
        log = (await process.stderr.readline()).decode()
        address = re.search(r"http://[\d.]+:\d+", log)[0]
        token = run("token", *flags, environ=NO_TOKEN)[1].strip()
        async with Client(address).http as http:
            assert (await http.get("/api/cards", auth=None)).status_code == 401
            assert (await http.get("/api/cards", headers={"x-api-key": token})).status_code == 200
            assert (await http.get(f"/{token}")).status_code == 404
    finally:
        process.terminate()
        log += (await process.communicate())[1].decode()
    os.write(writing, b".")
    shown = os.read(reading, 4096).decode()
    os.close(reading)
    os.close(writing)
    assert (f"{address}/#token={token}" in shown, token in shown) == (on_terminal, on_terminal)
    assert ("path=/[key]" in log, token in log) == (True, False)
    assert ("`toolcards token` prints it" in log) != on_terminal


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
