"""`toolcards doctor`."""

import asyncio
import os
import re
import socket
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest
import sqlalchemy as sa
import yaml
from typer.testing import CliRunner

from tests.support.backend import Head
from toolcards.cli import app
from toolcards.cli.doctor import _exposure
from toolcards.clients.librechat.connect import Proxy, settings_text
from toolcards.config.keys import Keys
from toolcards.config.model import Config
from toolcards.store.database import open_engine


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def doctor(backend, folder):
    """Returns the exit status and the output. Flags replace those of a sound set-up."""

    async def run(environ=None, **flags):
        flags = {"upstream": backend.url, "port": 0, "store": folder / "store.db", **flags}
        words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        unset = {name: None for name in os.environ if name.startswith("TOOLCARDS_")}
        options = {"env": {**unset, **(environ or {})}, "catch_exceptions": False}
        result = await asyncio.to_thread(CliRunner().invoke, app, ["doctor", *words], **options)
        return result.exit_code, result.output

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def failures(output):
    return [line for line in output.splitlines() if line.startswith("FAIL")]


async def test_a_sound_set_up_passes_and_nothing_is_made_or_sent(doctor, backend, folder):
    status, output = await doctor()
    assert status == 0
    subjects = [line.split()[:2] for line in output.splitlines()]
    assert subjects == [["ok", name] for name in ("config", "store", "address", "upstream")]
    assert "lists m." in output
    assert not folder.exists()
    assert backend.requests == []


@pytest.mark.parametrize(("version", "says"), [(None, "up to date"), ("9999", "a newer Toolcards")])
async def test_a_store_is_left_as_it_is(doctor, folder, version, says):
    open_engine(str(folder / "store.db")).dispose()
    if version:
        with closing(sqlite3.connect(folder / "store.db")) as connection, connection:
            connection.execute("UPDATE toolcards_version SET version_num = ?", [version])
    before = contents(folder)
    status, output = await doctor()
    assert (status, says in output) == (int(bool(version)), True)
    assert contents(folder) == before


async def test_every_failure_is_reported_in_one_run(doctor, folder, closed_port):
    folder.mkdir()
    (folder / "store.db").write_text("My notes")
    status, output = await doctor(upstream=f"http://127.0.0.1:{closed_port}/v1", workers=2)
    config, store, upstream = failures(output)
    assert status == 1
    assert "Pass --store postgresql://" in config
    assert "is not a Toolcards store" in store
    assert "connection refused. Start it, or check its URL" in upstream
    assert contents(folder) == {"store.db": b"My notes"}


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ({"upstream": None}, "Pass --upstream URL"),
        ({"upstream": "localhost"}, "must be a URL"),
        ({"store": "mysql://x/y"}, "a file path or a postgresql:// URL"),
        ({"store": f"{__file__}/store.db"}, "is not a folder"),
        ({"environ": {"TOOLCARDS_UPSTREAM_KEY": "clé"}}, "cannot be sent in a header"),
        ({"environ": {"TOOLCARDS_API_KEY": "a\nb"}}, "cannot be sent in a header"),
    ],
)
async def test_wrong_settings_are_named(doctor, flags, says):
    status, output = await doctor(**flags)
    assert (status, says in failures(output)[0]) == (1, True)


@pytest.mark.parametrize(
    ("answer", "environ", "line"),
    [
        (401, {}, "warn .* Set TOOLCARDS_API_KEY"),
        (401, {"TOOLCARDS_API_KEY": "PRIVATE"}, "FAIL .* refused the key in TOOLCARDS_API_KEY"),
        (403, {"TOOLCARDS_UPSTREAM_KEY": "PRIVATE"}, "FAIL .* the key in TOOLCARDS_UPSTREAM_KEY"),
        (404, {}, "FAIL .* ends in /v1"),
        (200, {}, "FAIL .* gave no model list"),
        (308, {}, "FAIL .* Use the final URL"),
        (503, {}, "FAIL .* answered 503"),
    ],
)
async def test_an_upstreams_answer_is_explained(doctor, backend, answer, environ, line):
    backend.models = None
    backend.send(Head(answer, "text/plain"), b"PRIVATE")
    status, output = await doctor(environ)
    assert re.match(line, output.splitlines()[-1])
    assert status == int(line.startswith("FAIL"))
    assert "PRIVATE" not in output


async def test_model_names_cannot_steer_the_terminal(doctor, backend):
    backend.models = ["\x9b2J", "a\nFAIL  forged"]
    _, output = await doctor()
    assert "\x9b" not in output
    assert failures(output) == []


async def test_a_running_proxy_is_told_from_another_program(doctor, proxy, backend):
    status, output = await doctor(port=proxy.url.rpartition(":")[2], store=proxy.store)
    assert (status, f"Toolcards runs at {proxy.url}." in output) == (0, True)
    status, output = await doctor(port=urlsplit(backend.url).port)
    assert (status, "Pass another --port" in output) == (1, True)


def test_listening_off_loopback_without_keys_is_warned_of():
    config = Config(host="0.0.0.0")
    (callers,) = (finding.text for finding in _exposure(config, Keys()))
    assert "TOOLCARDS_CLIENT_KEYS" in callers
    assert list(_exposure(config, Keys(clients=("a",)))) == []


@pytest.mark.postgres
async def test_an_empty_database_stays_empty(doctor, database):
    status, output = await doctor(store=database, workers=2)
    assert (status, "will be set up at the first start" in output) == (0, True)
    with psycopg.connect(database) as connection:
        assert not connection.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount
    open_engine(database).dispose()
    assert "is up to date" in (await doctor(store=database))[1]


@pytest.mark.postgres
async def test_an_unusable_database_is_explained_without_its_password(
    doctor, database, closed_port
):
    url = sa.make_url(database)
    read_only = {"options": "-cdefault_transaction_read_only=on"}
    cases = {
        "Check that the server runs": url.set(port=closed_port, password="PRIVATE"),
        "does not exist": url.set(database="missing"),
        "read-only": url.set(query=read_only),
    }
    for says, wrong in cases.items():
        status, output = await doctor(store=wrong.render_as_string(hide_password=False))
        assert (status, says in failures(output)[0]) == (1, True)
        assert "PRIVATE" not in output


@pytest.fixture
def doctor_librechat(doctor, backend, tmp_path):
    """Checks the printed settings, with the values at some dotted paths replaced."""

    async def run(changes, encoding="utf-8", environ=None):
        proxy = Proxy("http://toolcards:8790", backend.models, None)
        config = yaml.safe_load(settings_text(proxy, only=False))
        for path, value in changes.items():
            *parents, key = path.split(".")
            section = config
            for name in parents:
                section = section[int(name)] if name.isdigit() else section.setdefault(name, {})
            section[key] = value
        file = tmp_path / "librechat.yaml"
        file.write_text(yaml.safe_dump(config), encoding)
        status, output = await doctor(environ, librechat=file)
        said = re.findall(r"^(\w+) +client +(.*)", output, re.MULTILINE)
        assert status == any(level == "FAIL" for level, _ in said)
        return [f"{level} {text}" for level, text in said]

    return run


ENDPOINT, RELAY, SPEC = "endpoints.custom.0", "mcpServers.toolcards", "modelSpecs.list.0"


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("cache", True, "ok .* has what LibreChat needs"),
        ("version", None, "FAIL .* no version"),
        ("endpoints.custom", {"name": "x"}, "FAIL .* endpoints.custom must be a list"),
        (f"{ENDPOINT}.baseURL", "http://toolcards:8790/v1", "FAIL .* ends in /librechat/v1"),
        (f"{ENDPOINT}.baseURL", "${PROXY_URL}", "ok"),
        (f"{ENDPOINT}.headers", {"x-user-id": "a", "X-Conversation-Id": "b"}, "warn .*Message-Id"),
        (f"{ENDPOINT}.addParams.disableStreaming", True, "FAIL .* streaming off"),
        (f"{ENDPOINT}.addParams.useResponsesApi", True, "FAIL .* useResponsesApi"),
        ("mcpServers", None, "FAIL No MCP server"),
        (f"{RELAY}.url", "http://toolcards:8790/sse", "FAIL .* must end in /mcp"),
        (f"{RELAY}.url", "http://toolcards:port/mcp", "FAIL .* is not a URL"),
        (f"{RELAY}.url", "${RELAY_URL}", "warn .* holds a variable"),
        (f"{RELAY}.type", "sse", "FAIL .* streamable-http"),
        (f"{RELAY}.timeout", 60_000, "warn Raise mcpServers.toolcards.timeout"),
        (f"{RELAY}.startup", True, "warn .*startup to false"),
        (f"{RELAY}.chatMenu", None, "warn .*chatMenu to false"),
        ("mcpSettings", None, "FAIL Add toolcards:8790 to mcpSettings.allowedAddresses"),
        (
            "mcpSettings.allowedDomains",
            ["a.example"],
            "FAIL Add http://toolcards:8790 to .*Domains",
        ),
        ("mcpSettings.allowedDomains", ["toolcards"], "ok"),
        ("modelSpecs.list", [], "FAIL No model spec"),
        (f"{SPEC}.mcpServers", ["files"], "FAIL Cards are Markdown in toolcards-m"),
        (f"{SPEC}.preset.maxContextTokens", None, "warn Results are cut .* toolcards-m"),
        (f"{SPEC}.preset.disableStreaming", True, "FAIL .* disableStreaming"),
        ("interface", None, "warn Model specs hide other endpoints"),
        ("interface.mcpServers.use", False, "FAIL interface.mcpServers.use"),
        ("endpoints.agents.capabilities", ["actions"], "FAIL Add tools to"),
        ("endpoints.agents.toolApproval", {"enabled": False, "deny": ["*"]}, "ok"),
    ],
)
async def test_what_would_break_librechats_cards_is_named(doctor_librechat, path, value, said):
    (line,) = await doctor_librechat({path: value})
    assert re.match(said, line)


@pytest.mark.parametrize(
    ("policy", "effect"),
    [
        ({}, "asks"),
        ({"mode": "dontAsk"}, "denies"),
        ({"mode": "bypass"}, None),
        ({"mode": "bypass", "deny": ["read_*"]}, "denies"),
        ({"allow": ["*_mcp_toolcards"]}, None),
        ({"allow": ["*_mcp_toolcards"], "ask": ["*_mcp_*"]}, "asks"),
        ({"allow": ["tool_mcp_toolcards"]}, "asks"),
    ],
)
async def test_tool_approval_must_let_the_relays_calls_pass(doctor_librechat, policy, effect):
    changes = {"endpoints.agents.toolApproval": {"enabled": True, **policy}}
    *failed, late = await doctor_librechat(changes)
    assert [line.split()[2] for line in failed] == ([effect] if effect else [])
    assert late.endswith("only when the reply ends.")


async def test_specs_are_compared_with_the_upstreams_models(doctor_librechat):
    absent, stale = await doctor_librechat({f"{SPEC}.preset.model": "gone"})
    assert absent.startswith("warn No model spec offers m.")
    assert stale == "warn No upstream lists the model of toolcards-m."


async def test_librechat_must_be_able_to_read_the_file_and_to_send_a_key(doctor_librechat):
    wide, endpoint, relay = await doctor_librechat({}, "utf-16", {"TOOLCARDS_CLIENT_KEYS": "k"})
    assert wide.startswith("FAIL LibreChat cannot read UTF-16")
    assert "has no apiKey" in endpoint and "sends no Authorization" in relay
