"""A sandbox's connections: to the ports in `reach`, and to other hosts through an HTTP proxy.

pasta or slirp4netns would need /dev/net/tun, which many accounts and containers cannot open.
"""

import asyncio
import errno
import re
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from ipaddress import IPv6Address, ip_address, ip_network

import aiohappyeyeballs
from yarl import URL

from toolcards.config.model import ConfigError
from toolcards.config.outbound import outbound_proxy
from toolcards.protocols.upstream import Upstream

_Reader = asyncio.StreamReader
_Writer = asyncio.StreamWriter
_Opener = Callable[[_Reader, _Writer], Awaitable[tuple[_Reader, _Writer]]]

_MOST_CONNECTIONS = 256
_READ_BYTES = 64 * 1024
_HOP_HEADER = re.compile(rb"(?i)(proxy-[\w-]+|connection|keep-alive):")
# Clouds serve the host's credentials on link-local addresses, and on these.
_CLOUD_NETWORKS = (ip_network("fd00:ec2::/32"), ip_network("100.100.100.200"))


class Network:
    def __init__(self, environ: Mapping[str, str], connect_seconds: float) -> None:
        """`environ` may name an outbound proxy."""
        self._environ = environ
        self._seconds = connect_seconds
        self._servers: list[asyncio.Server] = []
        self._relays: set[asyncio.Task[None]] = set()

    async def serve_internet(self, listener: socket.socket) -> None:
        await self._serve(listener, self._open_requested)

    async def serve_port(self, listener: socket.socket, port: int) -> None:
        await self._serve(listener, lambda *_: asyncio.open_connection("localhost", port))

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _serve(self, listener: socket.socket, opener: _Opener) -> None:
        accept = partial(self._accept, opener)
        self._servers.append(await asyncio.start_server(accept, sock=listener))

    def _accept(self, opener: _Opener, reader: _Reader, writer: _Writer) -> None:
        if len(self._relays) >= _MOST_CONNECTIONS:
            writer.close()
            return
        relay = asyncio.create_task(self._relay(opener, reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: writer.close())

    async def _relay(self, opener: _Opener, reader: _Reader, writer: _Writer) -> None:
        with suppress(OSError):
            async with asyncio.timeout(self._seconds):
                far_reader, far_writer = await opener(reader, writer)
            with closing(far_writer):
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    async def _open_requested(self, reader: _Reader, writer: _Writer) -> tuple[_Reader, _Writer]:
        try:
            line, *headers = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
            method, target, version = line.decode("ascii").split(" ")
            tunnels = method == "CONNECT"
            url = URL(f"https://{target}" if tunnels else target, encoded=True)
            if not (url.raw_host and url.port and (tunnels or url.scheme == "http")):
                raise ValueError("this is an HTTP proxy")
            proxy = URL(outbound_proxy(Upstream(url=str(url)), self._environ))
            far_reader, far_writer = await _connect(url.raw_host, url.port, proxy)
        except (OSError, ValueError, EOFError, ConfigError, asyncio.LimitOverrunError) as error:
            status = "403 Forbidden" if isinstance(error, PermissionError) else "502 Bad Gateway"
            text = f"HTTP/1.1 {status}\r\nconnection: close\r\n\r\nToolcards: {error}\n"
            writer.write(text.encode(errors="replace"))
            raise ConnectionError from None
        if tunnels and not proxy:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return far_reader, far_writer
        # One request to a connection, since the next could be for another host.
        headers = [header for header in headers if not _HOP_HEADER.match(header)]
        headers += [] if tunnels else [b"connection: close"]
        if proxy.user or proxy.password:
            pair = b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode())
            headers.append(b"proxy-authorization: Basic " + pair)
        line = line if proxy else f"{method} {url.raw_path_qs} {version}".encode()
        far_writer.write(b"\r\n".join([line, *headers, b"", b""]))
        return far_reader, far_writer


def is_this_host(address: str) -> bool:
    ip = ip_address(address)
    ip = (ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip
    if ip.is_loopback or ip.is_link_local or any(ip in network for network in _CLOUD_NETWORKS):
        return True
    try:  # only the host's own addresses can be bound
        with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(ip), 0))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True


async def _connect(host: str, port: int, proxy: URL) -> tuple[_Reader, _Writer]:
    """To the very addresses that were checked, since a name may resolve differently next time."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        if not proxy:
            raise
        found = []
    if any(is_this_host(str(info[4][0])) for info in found):
        raise PermissionError("the sandbox reaches its host only on the ports in `reach`")
    if proxy:
        return await asyncio.open_connection(proxy.host, proxy.port, ssl=proxy.scheme == "https")
    connected = await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=0.25)
    return await asyncio.open_connection(sock=connected)


async def _copy(reader: _Reader, writer: _Writer) -> None:
    try:
        while data := await reader.read(_READ_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except (OSError, RuntimeError):  # a closed transport, or TLS, which has no half close
        writer.close()
