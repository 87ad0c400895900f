"""The upstream side of HTTP, against servers that write their own bytes."""

import asyncio
import gzip
import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest

from tests.support import wire
from tests.support.proxy import until
from toolcards.backends.pool import KEEP_ALIVE_SECONDS

BODY = wire.ROLE + wire.text("Hello") + wire.STOP + wire.DONE
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
SIZED = HEAD + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
CLOSE = None


@asynccontextmanager
async def raw_upstream(*writes, tls=None, answers=1000):
    """Answers every request with `writes`. Yields its port, and each connection's request heads."""
    connections = []

    async def serve(reader, writer):
        heads = []
        connections.append(heads)
        try:
            while True:
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                length = heads[-1].lower().split(b"content-length: ")[1].split()[0]
                await reader.readexactly(int(length))
                if len(heads) > answers:
                    raise ConnectionError
                for data in writes:
                    if data is CLOSE:
                        return
                    if isinstance(data, bytes):
                        writer.write(data)
                    await asyncio.sleep(data if isinstance(data, float) else 0)
        except (asyncio.IncompleteReadError, ConnectionError):
            heads.append(CLOSE)
        finally:
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1], connections
    finally:
        server.close()


def self_signed(folder):
    """A server's context for `localhost`, and the file of its certificate."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


def chunked(*pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, b""))


WAYS = {
    "sized": [SIZED],
    "byte by byte": [bytes([byte]) for byte in SIZED],
    "until close": [HEAD.replace(b"1.1", b"1.0") + b"\r\n", BODY.removesuffix(wire.DONE), CLOSE],
    "early hints": [b"HTTP/1.1 103 Early Hints\r\nContent-Type: text/html\r\n\r\n", SIZED],
    "junk after the end": [SIZED + b"junk"],
    "a response nobody asked for": [SIZED + SIZED.replace(b"Hello", b"Wrong")],
    "gzip members": [
        HEAD + b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n",
        chunked(gzip.compress(b": pad\n" * 100_000 + BODY[:9]) + gzip.compress(BODY[9:])),
    ],
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_reply_arrives_however_it_is_framed(launch, way):
    async with raw_upstream(*WAYS[way]) as (port, _):
        proxy = await launch({"url": f"http://127.0.0.1:{port}/v1"})
        for _ in range(2):
            stream = await proxy.chat()
            assert (stream.text, stream.done) == ("Hello", True)
        proxy.stop()
        await proxy.serving


async def chat_until_closed(proxy, connections, chats=1):
    for _ in range(chats):
        assert (await proxy.chat()).done
    await until(lambda: all(heads[-1] is CLOSE for heads in connections))


async def test_connections_are_used_again_once_one_has_stayed_open(launch):
    async with raw_upstream(SIZED) as (port, connections):
        proxy = await launch({"url": f"http://localhost:{port}/v1?version=1"})
        await chat_until_closed(proxy, connections, 2)
        await chat_until_closed(proxy, connections, 2)
    [[_, _], [_, _], [first, second, _]] = connections
    opening = b"POST /v1/chat/completions?version=1 HTTP/1.1\r\nhost: localhost:%d\r\n" % port
    assert first.startswith(opening)
    assert second.startswith(opening)


async def test_reuse_can_be_turned_off(launch):
    async with raw_upstream(SIZED) as (port, connections):
        proxy = await launch({"url": f"http://127.0.0.1:{port}/v1", "reuse_connections": False})
        await chat_until_closed(proxy, connections)
        await chat_until_closed(proxy, connections, 2)
        for _ in range(2):
            await proxy.http.post("/v1/embeddings", content=b"{}")
    assert [len([head for head in heads if head]) for heads in connections] == [1] * 5
    assert b"connection: close\r\n" in connections[0][0]


async def test_an_upstream_that_closes_after_each_response_loses_no_request(launch):
    async with raw_upstream(SIZED, 0.005, CLOSE) as (port, connections):
        proxy = await launch({"url": f"http://127.0.0.1:{port}/v1"})
        for _ in range(2):
            assert all([(await proxy.chat()).done for _ in range(50)])
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
        for _ in range(20):
            assert (await proxy.http.post("/v1/embeddings", content=b"{}")).status_code == 200
    assert len(connections) == 120


async def test_a_request_lost_on_a_used_connection_ends_reuse(launch, caplog):
    async with raw_upstream(SIZED, answers=1) as (port, connections):
        proxy = await launch({"url": f"http://127.0.0.1:{port}/v1"})
        await chat_until_closed(proxy, connections)
        await proxy.chat()
        lost = await proxy.post()
        await chat_until_closed(proxy, connections)
        await chat_until_closed(proxy, connections, 2)
    assert (lost.status_code, lost.headers["x-should-retry"]) == (502, "false")
    assert "reuse_connections = false" in caplog.text


@pytest.mark.parametrize(
    ("writes", "cause"),
    [
        ([b"SSH-2.0-Server\r\n"], "did not speak HTTP"),
        ([HEAD, b"X: " + b"x" * 2**20], "headers had no end"),
        ([HEAD, CLOSE], "closed the connection"),
        ([HEAD + b"Content-Encoding: br\r\n\r\n"], "compression"),
    ],
)
async def test_a_broken_response_names_its_cause_and_is_not_repeated(launch, writes, cause):
    async with raw_upstream(*writes) as (port, connections):
        response = await (await launch({"url": f"http://127.0.0.1:{port}/v1"})).post()
    assert (response.status_code, response.headers["x-should-retry"]) == (502, "false")
    assert cause in response.json()["error"]["message"]
    assert len(connections) == 1


async def test_an_error_response_that_is_cut_keeps_its_status(launch):
    cut = b"HTTP/1.1 429 Slow\r\nRetry-After: 3\r\nContent-Length: 99\r\n\r\nSlow do"
    async with raw_upstream(cut, CLOSE) as (port, _):
        response = await (await launch({"url": f"http://127.0.0.1:{port}/v1"})).post()
    assert (response.status_code, response.headers["retry-after"]) == (429, "3")
    assert response.text == "Slow do"


@pytest.mark.parametrize(
    ("trusted", "host", "status"),
    [(True, "localhost", 200), (False, "localhost", 502), (True, "127.0.0.1", 502)],
)
async def test_tls_checks_the_certificate(launch, tmp_path, monkeypatch, trusted, host, status):
    tls, certificate = self_signed(tmp_path)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with raw_upstream(SIZED, CLOSE, tls=tls) as (port, connections):
        response = await (await launch({"url": f"https://{host}:{port}/v1"})).post()
    assert response.status_code == status
    assert ("Hello" if status == 200 else "certificate verify failed") in response.text
    assert any(connections) == (status == 200)
