"""What the compose file promises, as far as reading it can tell."""

import json
import shlex
from pathlib import PurePosixPath

import pytest
from typer.testing import CliRunner

from tests.ship.image import COMPOSE, ROOT, environment, instructions
from toolcards.cli import app
from toolcards.config.load import load_config
from toolcards.config.model import Config
from toolcards.store.database import is_postgres

SERVICES = COMPOSE["services"]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert len(ports) == 4
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_with_no_set_up_one_service_starts_and_checks_the_host():
    assert [name for name, service in SERVICES.items() if "profiles" not in service] == [
        "toolcards"
    ]
    config = load_config(environ=environment("toolcards", {}))
    assert config == Config(allowed_hosts=("toolcards", "balancer", "localhost"))


def test_one_variable_names_the_upstream_of_every_proxy():
    url = "http://host.docker.internal:8765/v1"
    for service in ("toolcards", "replica"):
        config = load_config(environ=environment(service, {"TOOLCARDS_UPSTREAM": url}))
        assert [upstream.url for upstream in config.upstreams] == [url]
        assert is_postgres(config.store) == (service == "replica")
        grace = int(SERVICES[service]["stop_grace_period"].removesuffix("s"))
        assert grace > config.limits.drain_seconds


def test_open_webui_is_set_up_as_the_connect_command_says():
    printed = CliRunner().invoke(app, ["connect", "openwebui", "--url", "http://toolcards:8790"])
    wanted = dict(word.split("=", 1) for word in shlex.split(printed.stdout, comments=True))
    given = environment("openwebui", {"TOOLCARDS_API_KEY": "${TOOLCARDS_API_KEY}"})
    assert json.loads(given["OPENAI_API_CONFIGS"]) == json.loads(wanted.pop("OPENAI_API_CONFIGS"))
    assert wanted.items() <= given.items()


def test_every_file_that_is_mounted_or_copied_is_there():
    mounts = [v for service in SERVICES.values() for v in service.get("volumes", ()) if v[0] == "."]
    copied = [s for c in instructions("COPY") if not c.startswith("--") for s in c.split()[:-1]]
    assert all((ROOT / path.partition(":")[0]).exists() for path in (*mounts, *copied))
    assert (ROOT / ".dockerignore").read_text().split()[1:-1] == [f"!{path}" for path in copied]


@pytest.mark.parametrize(
    ("service", "path"),
    [
        ("librechat", "/app/uploads"),
        ("librechat", "/app/client/public/images"),
        ("mongodb", "/data/db"),
        ("openwebui", "/app/backend/data/webui.db"),
        ("openwebui", environment("openwebui", {})["WEBUI_SECRET_KEY_FILE"]),
    ],
)
def test_uploads_and_logins_are_on_volumes_that_outlast_a_container(service, path):
    mounts = [mount.split(":") for mount in SERVICES[service]["volumes"]]
    ((volume, _),) = [mount for mount in mounts if PurePosixPath(path).is_relative_to(mount[1])]
    assert volume in COMPOSE["volumes"]
