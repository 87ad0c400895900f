"""Making a connection to an upstream, directly or through an outbound proxy."""

import asyncio
import socket
import ssl
from base64 import b64encode
from ipaddress import ip_address

import aiohappyeyeballs
from yarl import URL

from toolcards.backends.connection import BrokenResponseError, Connection

_NEXT_ADDRESS_SECONDS = 0.25


class Dialer:
    def __init__(self, url: URL, proxy: URL | None) -> None:
        self._url = url
        self._first_hop = hop = proxy or url
        self._tunnels = bool(proxy) and url.scheme == "https"
        self._tls = ssl.create_default_context() if "https" in (url.scheme, hop.scheme) else None
        self._credentials = ""
        if proxy and (proxy.user or proxy.password):
            pair = b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode()).decode()
            self._credentials = f"proxy-authorization: Basic {pair}\r\n"
        # Without a tunnel the proxy reads each request, which must then say where it is going.
        forwards = proxy and not self._tunnels
        self._origin = f"http://{url.host_port_subcomponent}" if forwards else ""
        self._headers = f"host: {url.host_port_subcomponent}\r\n"
        self._headers += self._credentials if forwards else ""

    def opening(self, target: str) -> str:
        """The request line, and the headers that depend on the route."""
        return f"POST {self._origin}{target} HTTP/1.1\r\n{self._headers}"

    async def connect(self) -> Connection:
        """Raises OSError."""
        connection = await self._connect_first_hop()
        if not self._tunnels:
            return connection
        try:
            return await self._tunnel(connection)
        except BaseException:
            connection.close()
            raise

    async def _connect_first_hop(self) -> Connection:
        loop, hop = asyncio.get_running_loop(), self._first_hop
        host, port = hop.raw_host or "", hop.port or 0
        tls, name = (self._tls, host) if hop.scheme == "https" else (None, None)
        if not _is_address(host):  # a look-up takes a thread
            addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            if len(addresses) > 1:  # one that does not answer must not use up the others' time
                connected = await aiohappyeyeballs.start_connection(
                    addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
                )
                made = loop.create_connection(
                    Connection, sock=connected, ssl=tls, server_hostname=name
                )
                return (await made)[1]
            host = str(addresses[0][4][0])
        made = loop.create_connection(Connection, host, port, ssl=tls, server_hostname=name)
        return (await made)[1]

    async def _tunnel(self, to_proxy: Connection) -> Connection:
        where = f"{self._url.host_subcomponent}:{self._url.port}"
        head = f"CONNECT {where} HTTP/1.1\r\nhost: {where}\r\n{self._credentials}\r\n"
        to_proxy.send(head.encode(), b"")
        try:
            await to_proxy.response()
        except BrokenResponseError as error:
            raise ConnectionError(str(error)) from None
        if to_proxy.status >= 300:
            raise ConnectionError(refused_by_proxy(to_proxy.status))
        assert self._tls
        connection = Connection()
        secured = await asyncio.get_running_loop().start_tls(
            to_proxy.transport, connection, self._tls, server_hostname=self._url.raw_host
        )
        assert secured
        connection.connection_made(secured)
        return connection


def refused_by_proxy(status: int) -> str:
    return f"the proxy answered {status}" + (". Check its user and password" * (status == 407))


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
