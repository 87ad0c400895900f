"""`toolcards connect librechat`."""

import asyncio
import difflib
import json
import os
import random
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from toolcards.cli import app
from toolcards.config.model import ConfigError

ADMIN = (Path(__file__).parents[1] / "data/librechat/admin.yaml").read_text("utf-8")


@pytest.fixture
def connect(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TOOLCARDS_")]:
        monkeypatch.delenv(name)

    async def run(*flags, **environ):
        arguments = ["connect", "librechat", "--upstream", backend.url, *flags]
        result = await asyncio.to_thread(CliRunner().invoke, app, arguments, env=environ)
        if result.exception:
            raise result.exception
        return result.stdout

    return run


@pytest.fixture
def merge(connect, tmp_path):
    async def run(text, *flags, **environ):
        (tmp_path / "own.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return await connect("--merge", "own.yaml", *flags, **environ)

    return run


def spec_names(text):
    return [spec["name"] for spec in yaml.safe_load(text)["modelSpecs"]["list"]]


async def test_each_model_gets_a_spec_with_the_relay_and_stays_text(connect, backend):
    backend.models = ["general", "no", "1.10", "1e3", "0o7", "a: b\n#c", "*é"]
    printed = await connect()
    config = yaml.safe_load(printed)
    (endpoint,), specs = config["endpoints"]["custom"], config["modelSpecs"]["list"]
    assert [spec["preset"]["model"] for spec in specs] == backend.models
    assert endpoint["models"]["default"] == backend.models
    assert {(*s["mcpServers"], s["preset"]["endpoint"]) for s in specs} == {
        (*config["mcpServers"], endpoint["name"])
    }
    assert endpoint["baseURL"] == "http://127.0.0.1:8790/librechat/v1"
    assert config["mcpServers"]["toolcards"]["url"] == "http://127.0.0.1:8790/mcp"
    # LibreChat reads YAML 1.2, in which these two are numbers.
    assert ": 1e3" not in printed and ": 0o7" not in printed


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("http://toolcards:8790", ["toolcards:8790"]),
        ("https://cards.example/", ["cards.example:443"]),
        ("http://[::1]:9/v1", ["[::1]:9"]),
        ("http://1.2.3.4:8790", []),
    ],
)
async def test_librechat_is_allowed_to_reach_the_proxy(connect, url, allowed):
    settings = yaml.safe_load(await connect("--url", url)).get("mcpSettings")
    assert settings == ({"allowedAddresses": allowed} if allowed else None)


async def test_with_client_keys_both_connections_send_one_and_none_is_printed(connect):
    printed = await connect(TOOLCARDS_CLIENT_KEYS="secret-1")
    config = yaml.safe_load(printed)
    assert config["endpoints"]["custom"][0]["apiKey"] == "${TOOLCARDS_API_KEY}"
    headers = config["mcpServers"]["toolcards"]["headers"]
    assert headers == {"Authorization": "Bearer ${TOOLCARDS_API_KEY}"}
    assert "secret-1" not in printed


async def test_the_printed_settings_hide_nothing_and_change_no_default(connect):
    config = yaml.safe_load(await connect())
    assert config["interface"] == {"modelSelect": True, "parameters": True, "presets": True}
    assert config["modelSpecs"]["prioritize"] is False
    assert "summarization" not in config
    assert {(s["group"], s.get("default")) for s in config["modelSpecs"]["list"]} == {
        ("Toolcards", None)
    }


async def test_only_starts_chats_on_the_default_model_and_lasts(connect, merge, backend):
    backend.models = ["a", "b", "c"]
    printed = await connect("--only", TOOLCARDS_DEFAULT_MODEL="b")
    config = yaml.safe_load(printed)
    assert config["modelSpecs"]["prioritize"] and not any(config["interface"].values())
    assert spec_names(printed) == ["toolcards-b", "toolcards-a", "toolcards-c"]
    assert await merge(printed, TOOLCARDS_DEFAULT_MODEL="b") == printed


async def test_a_merge_adds_to_the_admins_lines(merge, connect):
    merged = await merge(ADMIN)
    changes = difflib.ndiff(ADMIN.splitlines(), merged.splitlines())
    domains = (
        """  allowedDomains: ['mcp.example.com', "*.tools.example"]  # ask before you add one"""
    )
    assert [line[2:] for line in changes if line.startswith("-")] == [domains]
    assert domains.replace("]", ", http://127.0.0.1:8790]") in merged
    assert "\n# Uploads\nfileConfig:" in merged
    ours, wanted = yaml.safe_load(await connect()), yaml.safe_load(ADMIN)
    wanted["mcpSettings"]["allowedDomains"].append("http://127.0.0.1:8790")
    wanted["interface"].update(ours["interface"])
    wanted["endpoints"]["custom"] += ours["endpoints"]["custom"]
    wanted.update(mcpServers=ours["mcpServers"], modelSpecs=ours["modelSpecs"])
    assert yaml.safe_load(merged) == wanted


OWN_SPEC = "{name: own, label: Own, preset: {endpoint: openAI}}"
LAYOUTS = {
    "admin": ADMIN,
    "comments only": "# nothing yet",
    "document markers": "---\nversion: 1.2.8 # old\n...\n",
    "json": json.dumps(yaml.safe_load(ADMIN), indent=4),
    "empty sections": "interface: {} # a\nendpoints:\n    custom: [] # b\nmodelSpecs: ~\n",
    "own specs": f"modelSpecs:\n      list:\n          -   {OWN_SPEC} # a\n# b\ncache: true\n",
    "flow specs": f"modelSpecs: {{list: [{OWN_SPEC},]}}\n",
    "aliases": "a: &a {custom: [{name: x}]}\nd: &d [x.example]\nendpoints:\n  <<: *a # c\n"
    "mcpSettings:\n  allowedDomains: *d # d\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
async def test_merging_again_gives_what_a_first_merge_would(merge, backend, layout):
    chance, original = random.Random(1), LAYOUTS[layout]
    text = original
    for _ in range(5):
        backend.models = chance.sample(["a", "b-", "1.10", "c: d #e", "é😀"], chance.randint(1, 4))
        text = await merge(text)
        assert text == await merge(original) == await merge(text)
        assert [n for n in spec_names(text) if n != "own"] == [
            f"toolcards-{model}" for model in backend.models
        ]
        assert all(comment in text for comment in re.findall("# .*", original))


async def test_the_admins_changes_to_our_parts_outlast_a_merge(merge, backend):
    backend.models = ["a", "b"]
    text = await merge(ADMIN, "--url", "http://proxy:1")
    edits = {
        "Toolcards": "Crew",
        "  toolcards:": "  crew:",
        "- toolcards\n": "- crew\n",
        "timeout: 86400000": "timeout: 3600000 # an hour",
        "label: b": "label: Bee # nicer",
        "    - name: toolcards-a": "    # Our agents\n    - name: toolcards-a",
    }
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    assert await merge(text) == text
    backend.models = ["c", "b"]
    text = await merge(text, "--url", "http://moved:2", TOOLCARDS_API_KEY="secret")
    assert all(kept in text for kept in ("# an hour", "label: Bee # nicer", "# Our agents"))
    assert spec_names(text) == ["crew-c", "toolcards-b"]
    config = yaml.safe_load(text)
    assert [(e["name"], e["baseURL"], e["apiKey"]) for e in config["endpoints"]["custom"]][1:] == [
        ("Crew", "http://moved:2/librechat/v1", "${TOOLCARDS_API_KEY}")
    ]
    assert {name: server["url"] for name, server in config["mcpServers"].items()} == {
        "crew": "http://moved:2/mcp"
    }


async def test_an_admin_with_specs_keeps_their_menus_and_their_spec_gets_the_relay(merge, backend):
    backend.models = ["a", "b"]
    own = "{name: mine, label: M, mcpServers: [files], preset: {endpoint: Toolcards, model: a}}"
    text = await merge(f"modelSpecs:\n  list:\n    - {own}\n")
    config = yaml.safe_load(text)
    assert "interface" not in config and list(config["modelSpecs"]) == ["list"]
    assert spec_names(text) == ["mine", "toolcards-b"]
    assert config["modelSpecs"]["list"][0]["mcpServers"] == ["files", "toolcards"]


@pytest.mark.parametrize(
    ("domain", "url", "added"),
    [
        ("toolcards", "http://toolcards:8790", None),
        ("HTTP://Toolcards:8790/", "http://toolcards:8790", None),
        ("*.example", "https://cards.example", None),
        ("[::1]:9", "http://[::1]:9", None),
        ("*.example", "https://anexample/cards", "https://anexample"),
        ("https://toolcards", "http://toolcards:8790", "http://toolcards:8790"),
        ("toolcards:1", "http://toolcards:8790", "http://toolcards:8790"),
        ("cards.example:443", "https://cards.example:443", "https://cards.example"),
    ],
)
async def test_allowed_domains_gain_the_proxy_unless_they_cover_it(merge, domain, url, added):
    text = await merge(f"mcpSettings:\n  allowedDomains:\n  - '{domain}'\n", "--url", url)
    wanted = [domain, added] if added else [domain]
    assert yaml.safe_load(text)["mcpSettings"] == {"allowedDomains": wanted}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["\ufeff", ""])
async def test_a_file_saved_on_windows_merges_like_a_clean_one(merge, encoding, mark):
    saved = (mark + ADMIN.rstrip()).replace("\n", "\r\n").encode(encoding)
    if mark or encoding == "utf-8":
        assert await merge(saved) == await merge(ADMIN)
    else:
        with pytest.raises(ConfigError, match="Save the file as UTF-8"):
            await merge(saved)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("- a", "does not hold settings"),
        ("a:\n\tb: secret", "not valid YAML: line 2"),
        ("apiKey: secret\napiKey: secret2", 'line 2: found duplicate key "apiKey"'),
        ("a: &a [*a]", "not valid YAML"),
        ("a: é".encode("cp1252"), "line 1 is not UTF-8"),
        ("endpoints:\n\xa0\xa0custom: []", "line 2 has no-break spaces"),
        ("version:\xa01.3.12\ncache: true", "line 1 has no-break spaces"),
        ("endpoints:\n  custom:\n    name: x", "endpoints.custom must be a list"),
        ("mcpSettings: {allowedDomains: &d [a]}\nactions: {allowedDomains: *d}", "anchor"),
    ],
)
async def test_a_file_that_cannot_be_merged_is_refused_with_the_cause(merge, text, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        await merge(text)
    assert "secret" not in str(refusal.value)
