"""Upstreams behind an outbound proxy. The proxy here sends everything to one port on loopback."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

import pytest

from tests.server.test_connection import CLOSE, SIZED, raw_upstream, self_signed
from tests.support.proxy import as_process
from toolcards.config.model import ConfigError
from toolcards.config.outbound import outbound_proxy
from toolcards.protocols.upstream import Upstream

CREDENTIALS = b"proxy-authorization: basic bwu6cebzcw=="  # me:p@ss, in lower case like the heads
VARIABLES = {"HTTPS_PROXY": "http://secure:1", "HTTP_PROXY": "plain:2"}


@asynccontextmanager
async def outbound(port, refusal=b"", tls=None):
    """Yields its own port, and the head of each connection's first request."""
    heads, serving = [], []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.transport.abort()

    async def serve(reader, writer):
        serving.append((asyncio.current_task(), writer))
        head = await reader.readuntil(b"\r\n\r\n")
        heads.append(head.lower())
        if refusal:
            writer.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % refusal)
            return
        from_upstream, to_upstream = await asyncio.open_connection("127.0.0.1", port)
        if head.startswith(b"CONNECT "):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            to_upstream.write(head)
        await asyncio.gather(copy(reader, to_upstream), copy(from_upstream, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1], heads
    finally:
        server.close()
        for task, writer in serving:
            writer.transport.abort()
            await task


def port_of(backend):
    return int(backend.url.split(":")[2].removesuffix("/v1"))


async def test_chats_and_models_go_through_the_proxy_that_the_variable_names(backend, launch):
    async with outbound(port_of(backend)) as (port, heads):
        environ = {"HTTP_PROXY": f"http://me:p%40ss@127.0.0.1:{port}"}
        proxy = await launch({"url": "http://agent.invalid/v1"}, environ)
        assert (await proxy.chat()).text == "OK"
        assert (await proxy.http.get("/v1/models")).json()["data"][0]["id"] == "m"
    assert [head.split()[1] for head in heads] == [
        b"http://agent.invalid/v1/chat/completions",
        b"http://agent.invalid/v1/models",
    ]
    assert all(CREDENTIALS in head and b"host: agent.invalid\r\n" in head for head in heads)


async def test_the_variables_never_apply_to_loopback(backend, launch):
    async with outbound(port_of(backend)) as (port, heads):
        proxy = await launch(environ={"HTTP_PROXY": f"http://127.0.0.1:{port}"})
        assert (await proxy.chat()).text == "OK"
        assert (await proxy.http.get("/v1/models")).status_code == 200
    assert heads == []


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_tls_goes_through_a_tunnel(tmp_path, scheme):
    tls, certificate = self_signed(tmp_path)
    async with (
        raw_upstream(SIZED, CLOSE, tls=tls) as (upstream, connections),
        outbound(upstream, tls=tls if scheme == "https" else None) as (port, heads),
    ):
        (config := tmp_path / "toolcards.toml").write_text(
            f'store = "store.db"\n[[upstreams]]\nurl = "https://localhost:{upstream}/v1"\n'
            f'proxy = "{scheme}://me:p%40ss@localhost:{port}"\n'
        )
        command, environ = ("serve", "--config", config), {"SSL_CERT_FILE": str(certificate)}
        async with as_process(*command, "--port", 0, environ=environ) as proxy:
            assert (await proxy.chat(headers={"authorization": "Bearer k"})).text == "Hello"
            assert "Hello" in (await proxy.http.post("/v1/embeddings", content=b"{}")).text
    assert [head.split()[:2] for head in heads] == [[b"connect", b"localhost:%d" % upstream]] * 2
    assert all(CREDENTIALS in head and b"bearer" not in head for head in heads)
    assert [b"proxy-" in seen[0].lower() for seen in connections] == [False, False]


async def test_a_tunnel_checks_the_upstreams_certificate(launch, tmp_path):
    async with (
        raw_upstream(SIZED, CLOSE, tls=self_signed(tmp_path)[0]) as (upstream, connections),
        outbound(upstream) as (port, _),
    ):
        settings = {"url": f"https://localhost:{upstream}/v1", "proxy": f"127.0.0.1:{port}"}
        response = await (await launch(settings)).post()
    assert (response.status_code, any(connections)) == (502, False)
    assert "certificate verify failed" in response.text


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_refusal_names_the_proxy_and_not_its_password(launch, scheme):
    async with outbound(0, b"407 Who are you") as (port, _):
        settings = {"url": f"{scheme}://agent.invalid/v1", "proxy": f"me:hidden@127.0.0.1:{port}"}
        proxy = await launch(settings)
        for response in (await proxy.post(), await proxy.http.get("/v1/models")):
            assert (response.status_code, response.json()["error"]["message"]) == (
                502,
                "No answer from the upstream test through its outbound proxy: "
                "the proxy answered 407. Check its user and password.",
            )


async def test_a_proxy_that_is_down_is_not_bypassed(backend, launch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = await launch({"proxy": f"http://127.0.0.1:{closed.getsockname()[1]}"})
        for response in (await proxy.post(), await proxy.http.get("/v1/models")):
            assert "outbound proxy: connection refused" in response.json()["error"]["message"]
    assert backend.requests == []


@pytest.mark.parametrize(
    ("url", "no_proxy", "chosen"),
    [
        ("https://api.example.com", "", "http://secure:1"),
        ("http://api.example.com", "", "http://plain:2"),
        ("http://localhost:1", "", ""),
        ("http://agent.localhost", "", ""),
        ("https://[::1]", "", ""),
        ("http://127.0.0.2", "", ""),
        ("http://api.example.com", "*", ""),
        ("http://api.example.com", "other, EXAMPLE.com", ""),
        ("http://example.com", ".example.com", ""),
        ("http://api.example.com", "*.example.com", ""),
        ("http://badexample.com", "example.com", "http://plain:2"),
        ("https://example.com", "example.com:443", ""),
        ("http://example.com", "example.com:443", "http://plain:2"),
        ("http://192.0.2.7", "192.0.2.0/24", ""),
        ("http://192.0.2.7", "192.0.2.8,198.51.100.0/24", "http://plain:2"),
        ("http://[2001:db8::1]:81", "[2001:db8::1]:81", ""),
        ("http://[2001:db8::1]", "2001:db8::/32", ""),
    ],
)
def test_which_proxy_the_variables_choose(url, no_proxy, chosen):
    environ = {**VARIABLES, "NO_PROXY": no_proxy}
    assert outbound_proxy(Upstream(url=url), environ) == chosen
    lower = {name.lower(): value for name, value in environ.items()}
    assert outbound_proxy(Upstream(url=url), {"HTTP_PROXY": "outranked:3", **lower}) == chosen


@pytest.mark.parametrize("own", ["", "http://own:3"])
def test_the_upstreams_key_outranks_the_variables(own):
    assert outbound_proxy(Upstream(url="https://example.com", proxy=own), VARIABLES) == own


@pytest.mark.parametrize("value", ["socks5://me:hidden@host:1", "http://me:hidden@host:x"])
def test_a_proxy_that_cannot_be_used_is_refused_without_being_shown(value):
    with pytest.raises(ConfigError, match=r"HTTPS_PROXY must be .* NO_PROXY") as raised:
        outbound_proxy(Upstream(url="https://example.com"), {"HTTPS_PROXY": value})
    assert "hidden" not in str(raised.value)
