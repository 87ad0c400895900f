"""An unmodified Open WebUI on loopback, set up by what `toolcards connect openwebui` prints."""

import asyncio
import os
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
KEY = "key-of-open-webui"
LONGEST_LINE = 200_000
_START_SECONDS = 480


def printed_settings(*options):
    command = [*COMMAND, "connect", "openwebui", *options]
    return subprocess.check_output(command, env=clean_environ(), text=True)


def _environ(folder, backend_url):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "DATA_DIR": str(folder),
        "TOOLCARDS_API_KEY": KEY,
        "WEBUI_SECRET_KEY": secrets.token_hex(32),
        "WEBUI_AUTH": "false",
        "CHAT_STREAM_RESPONSE_CHUNK_MAX_BUFFER_SIZE": str(LONGEST_LINE),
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
async def open_webui(folder, proxy_url, backend_url):
    """Yields an HTTP client that is signed in to it."""
    if not INSTALLED.exists():
        pytest.fail("Open WebUI is not installed. Run .ci/openwebui, which installs it.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "settings.env").write_text(printed_settings("--url", proxy_url))
    script = f'set -a; . ./settings.env; exec "$0" serve --host 127.0.0.1 --port {port}'
    log = folder / "open-webui.log"
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *("sh", "-c", script, INSTALLED),
            cwd=folder,
            env=_environ(folder, backend_url),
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
            signed_in = await http.post("/api/v1/auths/signin", json={"email": "", "password": ""})
            http.headers["authorization"] = f"Bearer {signed_in.json()['token']}"
            http.user = signed_in.json()
            yield http
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
