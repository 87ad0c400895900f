"""The package and the image's commands, installed away from the checkout. `.ci/package` runs this.

It downloads and takes minutes, so its name keeps it out of pytest's own search.
"""

import asyncio
import os
import re
import subprocess
import sys
import zipfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest
import yaml

from tests.ship.image import COMPOSE, ROOT, Image, environment
from tests.ship.postgres import free_port
from tests.support.proxy import Client, clean_environ, until
from tests.support.wire import assistant, done, start, user

pytestmark = pytest.mark.timeout(900)

STARTED, FINISHED = start(1, "add(a=1)"), done(1, "add(a=1)", "1")


def tracked(folder):
    listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT / folder, text=True)
    return [name for name in listed.split("\0") if name]


async def run(*command, **options):
    ran = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, **options
    )
    return ran.returncode, ran.stdout + ran.stderr


@asynccontextmanager
async def started(command, environ, folder, port=None):
    """Runs a server until the block ends, and expects it to stop cleanly on SIGTERM."""
    port = port or free_port()
    environ = {**environ, "TOOLCARDS_PORT": str(port)}
    process = await asyncio.create_subprocess_exec(*command, env=environ, cwd=folder)
    client = Client(f"http://127.0.0.1:{port}")
    client.environ = environ

    async def answers():
        assert process.returncode is None
        with suppress(httpx.TransportError):
            return (await client.http.get("/healthz")).is_success

    try:
        async with client.http:
            await until(answers, 120)
            yield client
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        assert await process.wait() == 0


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, which is thereby checked too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names >= set(tracked("proxy"))
    assert all(name.startswith("toolcards/") and not name.endswith(".pyc") for name in names)


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_the_demo_runs_when_installed(source, wheel, tmp_path):
    programs = tmp_path / "venv/bin"
    wanted = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    install = "install", "-qq", "--no-compile", "--constraint", ROOT / "requirements.lock", wanted
    subprocess.run([programs / "pip", *install], cwd=tmp_path, check=True)
    environ = {name: value for name, value in clean_environ().items() if name != "PYTHONPATH"}

    command = programs / "toolcards", "demo", "--store", "new.db"
    async with started(command, environ, tmp_path) as demo:
        page = await demo.http.get("/")
        assert page.headers["content-type"].startswith("text/html")
        linked = re.findall(r'(?:src|href)="\.?/?(static/[^"]+)"', page.text)
        assert linked
        for path in {*linked, *(f"static/{n}" for n in tracked("proxy/toolcards/viewer/static"))}:
            assert (await demo.http.get(f"/{path}")).status_code == 200, path
        models = {model["id"] for model in (await demo.http.get("/v1/models")).json()["data"]}
        recorded = {
            name.removesuffix(".sse") for name in tracked("proxy/toolcards/demo/recordings")
        }
        assert models == {*recorded, "approval"}
        (card,) = (await demo.chat(model="single")).cards
        (stored,) = (await demo.http.get("/api/cards")).json()["data"]
        assert (stored["id"], stored["state"]) == (card["id"], "success")

    assert (await run(programs / "python", "-c", "import psycopg"))[0] == 1
    store = f"postgresql://127.0.0.1:{free_port()}/cards"
    status, said = await run(programs / "toolcards", "cards", "--store", store, env=environ)
    assert (status, "[postgres]" in said) == (2, True)


@pytest.fixture(scope="module")
def built():
    with TemporaryDirectory(prefix="toolcards-image-") as folder:
        Path(folder).chmod(0o755)
        image = Image(Path(folder))
        image.build()
        yield image


@pytest.fixture
def image(built):
    built.data = built.new_volume()
    return built


def container(image, service="toolcards", variables={}, **more):  # noqa: B006
    environ = image.environ(**{**environment(service, variables), **more})
    return started([*image.as_user, *image.entrypoint], environ, image.data)


async def test_the_image_starts_the_demo_with_a_token_of_its_own(image, capfd):
    async with container(image) as demo:
        check = *image.as_user, *image.health_check
        assert await run(*check, env=demo.environ) == (0, "")
        await demo.chat(model="single")
        kept = image.data / "admin-token"
        token = kept.read_text().strip()
        assert kept.stat().st_uid != 0
        assert kept.stat().st_mode & 0o077 == 0
        assert (await demo.http.get("/api/cards")).status_code == 401
        cards = await demo.http.get("/api/cards", headers={"authorization": f"Bearer {token}"})
        assert len(cards.json()["data"]) == 1
        for host, status in {
            "toolcards:8790": 200,
            "localhost:8790": 200,
            "a.example": 403,
        }.items():
            assert (await demo.http.get("/v1/models", headers={"host": host})).status_code == status
    assert (await run(*check, env=demo.environ))[0] == 1
    log = "".join(capfd.readouterr())
    assert str(kept) in log
    assert token not in log


async def test_the_image_keeps_history_and_token_in_its_volume(image, backend):
    variables = {"TOOLCARDS_UPSTREAM": backend.url}
    backend.say("Added ", STARTED, FINISHED)
    async with container(image, variables=variables) as proxy:
        await proxy.chat("Add")
        token = (image.data / "admin-token").read_text()
    async with container(image, variables=variables) as proxy:
        await proxy.chat([user("Add"), assistant("Added"), user("Go on")])
        status, said = await run(*image.as_user, *image.entrypoint, "doctor", env=proxy.environ)
    assert backend.messages[1]["content"] == f"Added {FINISHED}"
    assert (image.data / "admin-token").read_text() == token
    assert (status, f"{image.data}/toolcards/store.db is up to date" in said) == (0, True)


async def test_a_given_token_is_used_and_not_kept(image):
    async with container(image, variables={"TOOLCARDS_ADMIN_TOKEN": "mine"}) as demo:
        assert (await demo.http.get("/api/cards", headers={"x-api-key": "mine"})).is_success
    assert list(image.data.iterdir()) == []


async def test_librechat_gets_a_config_and_lasting_secrets(image):
    script = image.script("deploy/librechat-setup", image.folder / "librechat-setup")
    environ = image.environ(**environment("librechat-setup", {}))
    secrets = set()
    async with container(image) as demo:
        for _ in range(2):
            status, said = await run(*image.as_user, "sh", script, demo.url, env=environ)
            assert status == 0, said
            secrets.add((image.data / "secrets.env").read_text())
    assert len(secrets) == 1
    config = (image.data / "librechat.yaml").read_text()
    assert set(re.findall(r"\$\{(\w+)\}", config)) <= set(environment("librechat", {}))
    (endpoint,) = yaml.safe_load(config)["endpoints"]["custom"]
    assert endpoint["baseURL"] == f"{demo.url}/librechat/v1"
    assert "coding" in endpoint["models"]["default"]


@asynccontextmanager
async def balancer(folder, replicas):
    """nginx with the profile's config, but on loopback and without Docker's DNS."""
    port = free_port()
    site = (ROOT / "deploy/nginx.conf").read_text().replace("replica:8790", "replicas")
    site = re.sub(r"resolver .*;", "", site).replace("listen 8790", f"listen 127.0.0.1:{port}")
    servers = "".join(f"server {replica.url.removeprefix('http://')};" for replica in replicas)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    main = "daemon off; master_process off; pid pid; error_log stderr; events {}"
    http = f"http {{ access_log off; {paths} upstream replicas {{ {servers} }}\n{site} }}"
    (folder / "nginx.conf").write_text(f"{main} {http}")
    command = "nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"
    async with started(command, os.environ, folder, port) as front:
        yield front


async def test_replicas_stream_and_share_history_behind_the_balancer(
    image, backend, database, tmp_path
):
    assert COMPOSE["services"]["replica"]["deploy"]["replicas"] == 2
    settings = "replica", {"TOOLCARDS_UPSTREAM": backend.url}
    async with (
        container(image, *settings, TOOLCARDS_STORE=database) as first,
        container(image, *settings, TOOLCARDS_STORE=database) as second,
        balancer(tmp_path, [first, second]) as front,
    ):
        finish = asyncio.Event()
        backend.say("Added ", STARTED, finish, FINISHED)
        async with front.open("Add") as live:
            await live.until(lambda stream: stream.cards)
            finish.set()
            await live.rest()
        await front.chat([user("Add"), assistant("Added"), user("Go on " * 500_000)])
        assert backend.messages[1]["content"] == f"Added {FINISHED}"
        for replica in (first, second):
            assert await replica.metric('toolcards_streams_total{outcome="done",view="cards"}') == 1
        token = (image.data / "admin-token").read_text().strip()
        headers = {"authorization": f"Bearer {token}", "origin": front.url}
        for _ in range(2):
            assert len((await front.http.get("/api/cards", headers=headers)).json()["data"]) == 1
