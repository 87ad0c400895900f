"""An unmodified Open WebUI on loopback, set up by what `toolcards connect openwebui` prints."""

import asyncio
import os
import re
import secrets
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.proxy import COMMAND, clean_environ, until

_LOCKED = Path(__file__).parents[2] / ".cache/openwebui/venv"
INSTALLED = Path(os.environ.get("TEST_OPENWEBUI_VENV", _LOCKED), "bin/open-webui")
_FOUND = next(INSTALLED.parents[1].glob("lib/*/site-packages/open_webui-*.dist-info"), None)
VERSION = tuple(map(int, re.findall(r"\d+", _FOUND.name))) if _FOUND else ()
IS_LEGACY = () < VERSION < (0, 11, 4)
IN_BROWSER = [
    pytest.mark.external,
    pytest.mark.browser,
    pytest.mark.timeout(900),
    pytest.mark.asyncio(loop_scope="session"),
]
KEY = "key-of-open-webui"
LONGEST_LINE = 200_000
_START_SECONDS = 480


def printed_settings(*options):
    command = [*COMMAND, "connect", "openwebui", *options]
    return subprocess.check_output(command, env=clean_environ(), text=True)


def _settings(proxy_url):
    """For an older release, changed as their own comment says."""
    printed = printed_settings("--url", proxy_url)
    if not IS_LEGACY:
        return printed
    legacy_url = re.search(r"http\S+/openwebui-legacy/v1", printed)[0]
    printed += f"\nOPENAI_API_BASE_URL={legacy_url}\n"
    if VERSION < (0, 9, 6):
        printed += "unset OPENAI_API_CONFIGS\nENABLE_FORWARD_USER_INFO_HEADERS=true\n"
    return printed


def _environ(folder, backend_url):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "DATA_DIR": str(folder),
        "TOOLCARDS_API_KEY": KEY,
        "WEBUI_SECRET_KEY": secrets.token_hex(32),
        "WEBUI_AUTH": "false",
        "CHAT_STREAM_RESPONSE_CHUNK_MAX_BUFFER_SIZE": "" if IS_LEGACY else str(LONGEST_LINE),
        # The rest keeps it from contacting anything but the proxy and the test's own backend.
        "OFFLINE_MODE": "true",
        "ANONYMIZED_TELEMETRY": "false",
        "ENABLE_VERSION_UPDATE_CHECK": "false",
        "ENABLE_OLLAMA_API": "false",
        "OLLAMA_BASE_URL": backend_url,
        "RAG_EMBEDDING_ENGINE": "openai",
        "RAG_OPENAI_API_BASE_URL": backend_url,
    }


@asynccontextmanager
async def open_webui(folder, proxy_url, backend_url, **environ):
    """Yields an HTTP client that is signed in to it."""
    if not INSTALLED.exists():
        pytest.fail("Open WebUI is not installed. Run .ci/openwebui, which installs it.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "settings.env").write_text(_settings(proxy_url))
    script = f'set -a; . ./settings.env; exec "$0" serve --host 127.0.0.1 --port {port}'
    log = folder / "open-webui.log"
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *("sh", "-c", script, INSTALLED),
            cwd=folder,
            env={**_environ(folder, backend_url), **environ},
            stdout=output,
            stderr=output,
        )
    url = f"http://127.0.0.1:{port}"
    try:
        async with httpx.AsyncClient(base_url=url, timeout=120, trust_env=False) as http:

            async def healthy():
                assert process.returncode is None, log.read_text()[-4000:]
                await asyncio.sleep(0.5)
                with suppress(httpx.TransportError):
                    return (await http.get("/health")).is_success

            await until(healthy, _START_SECONDS)
            if environ.get("WEBUI_AUTH") == "true":
                admin = {
                    "name": "Ann",
                    "email": "ann@example.com",
                    "password": secrets.token_hex(9),
                }
                signed_in = await http.post("/api/v1/auths/signup", json=admin)
            else:
                nobody = {"email": "", "password": ""}
                signed_in = await http.post("/api/v1/auths/signin", json=nobody)
            http.headers["authorization"] = f"Bearer {signed_in.json()['token']}"
            http.user = signed_in.json()
            yield http
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
