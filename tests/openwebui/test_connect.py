"""`toolcards connect openwebui`."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from toolcards.cli import app


@pytest.mark.parametrize(
    ("options", "root"),
    [
        (["--host", "0.0.0.0", "--port", "9000"], "http://127.0.0.1:9000"),
        (["--url", "https://cards.example/a$b/"], "https://cards.example/a$b"),
    ],
)
def test_a_shell_reads_the_settings_and_no_key_is_printed(options, root):
    environ = {"TOOLCARDS_API_KEY": "a secret"}
    printed = CliRunner().invoke(app, ["connect", "openwebui", *options], env=environ).stdout
    assert "a secret" not in printed
    script = f"set -a\n{printed}\nenv"
    lines = subprocess.check_output(["sh", "-c", script], env=environ, text=True).splitlines()
    values = dict(line.split("=", 1) for line in lines)
    assert values["OPENAI_API_BASE_URL"] == f"{root}/openwebui/v1"
    assert values["OPENAI_API_KEY"] == "a secret"
    assert json.loads(values["OPENAI_API_CONFIGS"])["0"]["headers"] == {
        "X-OpenWebUI-Chat-Id": "{{CHAT_ID}}",
        "X-OpenWebUI-User-Id": "{{USER_ID}}",
        "X-OpenWebUI-Task": "{{TASK}}",
        "X-OpenWebUI-User-Name": "{{USER_NAME}}",
        "X-Message-Id": "{{MESSAGE_ID}}",
        "X-Parent-Message-Id": "{{USER_MESSAGE_PARENT_ID}}",
    }


def test_the_oldest_release_that_works_is_stated():
    assert "Open WebUI 0.11.4 or later" in CliRunner().invoke(app, ["connect", "openwebui"]).stdout


def test_the_url_for_older_releases_is_stated():
    printed = CliRunner().invoke(app, ["connect", "openwebui", "--url", "http://cards"]).stdout
    assert " http://cards/openwebui-legacy/v1 " in printed
