import re
from pathlib import Path

import msgspec
import pytest

from toolcards.config.load import load_config
from toolcards.config.model import Config, ConfigError
from toolcards.model.limits import Limits
from toolcards.protocols.upstream import Upstream

EXAMPLE = Path(__file__).parents[2] / "config.example.toml"
UPSTREAM = '[[upstreams]]\nurl = "http://127.0.0.1:1/v1"\n'


@pytest.fixture
def load(tmp_path):
    def load(content, environ=None, **flags):
        file = tmp_path / "my.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(file, environ or {}, **flags)

    return load


def test_the_example_loads_and_shows_every_setting(load):
    text = EXAMPLE.read_text()
    assert load(text).upstreams[0].url == "http://127.0.0.1:8765/v1"
    everything = load(re.sub(r"(?m)^# (?=\w+ = |\[)", "", text))
    assert everything.limits == Limits()
    assert [upstream.api for upstream in everything.upstreams] == ["openai", "anthropic", "acp"]
    for settings in (Config, Upstream, Limits):
        for field in msgspec.structs.fields(settings):
            assert re.search(rf"(?m)^(# )?(\[+{field.name}\b|{field.name} = )", text), field.name


def test_flags_override_variables_which_override_the_file(load):
    text = f'port = 1\nhost = "file"\nview = "tags"\n{UPSTREAM}history = "off"'
    environ = {"TOOLCARDS_PORT": "2", "TOOLCARDS_HOST": "env", "TOOLCARDS_LIMITS_JSON_DEPTH": "9"}
    config = load(text, environ, port=3, api="anthropic")
    assert (config.port, config.host, config.view, config.limits.json_depth) == (
        3,
        "env",
        "tags",
        9,
    )
    assert (config.upstreams[0].api, config.upstreams[0].history) == ("anthropic", "off")


def test_the_files_key_does_not_follow_a_flag_to_another_address(load):
    text = f'{UPSTREAM}key_env = "K"'
    assert load(text, upstream="http://127.0.0.1:1/v1/").upstreams[0].key_env == "K"
    assert load(text, upstream="http://127.0.0.1:2/v1").upstreams[0].key_env == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    text = f'default_model = "é"\n{UPSTREAM}'
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text)


@pytest.mark.parametrize(
    "ending", ["", "/", "/chat/completions", "/chat/completions/", "/messages"]
)
def test_a_pasted_url_becomes_its_base(ending):
    config = load_config(upstream=f" http://127.0.0.1:1/v1{ending} ")
    assert config.upstreams[0].url == "http://127.0.0.1:1/v1"


def test_a_relative_store_lies_beside_the_file(load, tmp_path):
    assert load('store = "data/s.db"').store == str(tmp_path / "data/s.db")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prot = 1", ["prot", "Did you mean 'port'?"]),
        ('port = "80"', ["port", "without quotes"]),
        ("port = 70000", ["port", "at most 65535"]),
        ("retention_days = 0", ["retention_days", "above 0"]),
        ('view = "markdwon"', ["view", "Did you mean 'markdown'?"]),
        ('allowed_hosts = "a"', ["allowed_hosts", "list"]),
        ('allowed_origins = ["a.example"]', ["allowed_origins", "http://"]),
        ('url = "x"', ["url", "[[upstreams]]"]),
        ('[upstreams]\nurl = "x"', ["[[upstreams]]"]),
        ('[[upstreams]]\nname = "x"', ["upstreams[0]", "url"]),
        ('[[upstreams]]\nurl = "localhost:8765"', ["upstreams[0].url", "http://"]),
        ('[[upstreams]]\nurl = "http://u:sk-1@h"', ["upstreams[0].url", "key_env"]),
        (f"{UPSTREAM}port = 1", ["upstreams[0].port", "top of the file"]),
        (f'{UPSTREAM}api_key = "sk-1"', ["api_key", "key_env"]),
        (f'{UPSTREAM}key_env = "sk-1"', ["key_env", "environment variable"]),
        (f'{UPSTREAM}dialects = ["mindrom"]', ["dialects", "'mindroom'"]),
        ('[limits]\nframe_bytes = "16MB"', ["limits.frame_bytes", "unit"]),
        ('[tools.x]\ncategory = "files"', ["tools.x.category", "'file'"]),
        ("port =\xa01", ["line 1", "no-break"]),
        ("host = “a”", ["line 1", "straight quotes"]),
        (b'\nhost = "\xe9"', ["line 2", "UTF-8"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(load, text, words):
    with pytest.raises(ConfigError) as raised:
        load(text)
    for word in ["my.toml", *words]:
        assert word in str(raised.value)
    assert "sk-1" not in str(raised.value)


def test_a_mistake_in_a_variable_or_flag_names_it():
    with pytest.raises(ConfigError, match="TOOLCARDS_PORT must be a whole number"):
        load_config(None, {"TOOLCARDS_PORT": "http"})
    with pytest.raises(ConfigError, match=r"--history cannot be 'inlin'\. Did you mean 'inline'"):
        load_config(history="inlin")
