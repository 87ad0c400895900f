"""An agent's process, and JSON-RPC over its pipes, one message a line."""

import asyncio
import secrets
import shutil
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from toolcards.backends.acp import reaper
from toolcards.backends.scrubber import Scrubber
from toolcards.jsontext import Json, as_text, dumps, member, string, well_formed
from toolcards.model.events import Failure
from toolcards.protocols.decoder import parse_frame
from toolcards.protocols.upstream import Upstream

LOGIN_NEEDED = -32000
_STDOUT = 1
_STDERR_KEPT = 4096
_QUOTED_CHARS = 300
# After an exit, what the process wrote last may still be in its pipes.
_LAST_WORDS_SECONDS = 0.1


class AgentError(Exception):
    """`code` is that of the agent's own error, if it answered with one."""

    def __init__(self, failure: Failure, code: object = None) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.code = code


class Child(asyncio.SubprocessProtocol):
    """It is started once. `failure` says why it has ended, and then nothing more is read."""

    def __init__(
        self,
        upstream: Upstream,
        line_bytes: int,
        scrubber: Scrubber,
        on_message: Callable[[Json, int], None],
    ) -> None:
        """`on_message` gets each request or notification, with its size in bytes."""
        self.failure: Failure | None = None
        self.ways_to_log_in: list[str] = []
        self._upstream = upstream
        self._line_bytes = line_bytes
        self._scrubber = scrubber
        self._deltas = scrubber.deltas()
        self._on_message = on_message
        self._ids = count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._line = bytearray()
        self._stderr = b""
        self._transport: asyncio.SubprocessTransport | None = None
        self._reaper: asyncio.subprocess.Process | None = None
        self._ending: asyncio.Task[None] | None = None
        self._exited = asyncio.Event()

    async def start(self, environment: dict[str, str]) -> None:
        """Raises AgentError."""
        (program, *arguments), agent_id = self._upstream.command, secrets.token_hex(16)
        found = shutil.which(program, path=environment.get("PATH"))
        if not found:
            fix = "Install it, or give its full path."
            raise self._unstarted(f"the command {program!r} was not found. {fix}")
        try:
            # In sessions of their own, so that Ctrl+C leaves open turns their time to end.
            self._reaper = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", reaper.__file__, agent_id),
                stdin=PIPE,
                stdout=DEVNULL,
                start_new_session=True,
            )
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                Path(found).absolute(),
                *arguments,
                cwd=self._upstream.cwd or None,
                env={**environment, reaper.MARK: agent_id},
                start_new_session=True,
            )
        except OSError as error:
            raise self._unstarted(f"{error.strerror}.") from None

    def request(self, method: str, params: Json) -> asyncio.Future[Json]:
        """The future has the result, or raises AgentError."""
        request_id, future = next(self._ids), asyncio.get_running_loop().create_future()
        future.add_done_callback(lambda _: self._forget(request_id))
        self._pending[request_id] = future
        if self.failure:
            future.set_exception(AgentError(self.failure))
        self.send(id=request_id, method=method, params=params)
        return future

    def send(self, **message: Any) -> None:
        pipe = self._transport and self._transport.get_pipe_transport(0)
        if pipe and not (self.failure or pipe.is_closing()):
            pipe.write(dumps({"jsonrpc": "2.0", **message}) + b"\n")  # type: ignore[attr-defined]

    def end(self, failure: Failure) -> asyncio.Task[None]:
        """Fail whatever is open. The task ends when the process and its children have."""
        if not self._ending:
            self.failure, self._ending = failure, asyncio.create_task(self._reap())
            for future in self._pending.values():
                if not future.done():
                    future.set_exception(AgentError(failure))
        return self._ending

    def with_last_words(self, message: str) -> str:
        said = self._scrubber.error(self._stderr).decode(errors="replace").strip()
        return f"{message} It last wrote: {said[-_QUOTED_CHARS:]}" if said else message

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]
            return
        *whole, rest = data.split(b"\n")
        if whole and self._line:
            whole[0], self._line = bytes(self._line + whole[0]), bytearray()
        for line in whole:
            self._read(line)
        if not self.failure:
            self._line += rest
        if len(self._line) > self._line_bytes or self._line[:1] not in b"{ \t\r":
            self._read(bytes(self._line))
            self._line.clear()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._gone)

    def process_exited(self) -> None:
        self._exited.set()
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._gone)

    def _read(self, line: bytes) -> None:
        name = self._upstream.name
        if self.failure or not line.strip():
            return
        if len(line) > self._line_bytes:
            text = f"The agent {name} sent a line over limits.frame_bytes ({self._line_bytes})."
            self.end(Failure("frame_too_large", text))
            return
        lines = self._deltas.frame(self._scrubber.reply(line))
        if b'"session/update"' not in line:  # the agent may be waiting for an answer to it
            lines += self._deltas.release()
        for scrubbed in lines:
            self._take(scrubbed)

    def _take(self, line: bytes) -> None:
        name, message = self._upstream.name, parse_frame(line) or {}
        if string(message, "method"):
            self._on_message(message, len(line))
        elif "result" in message or "error" in message:
            self._settle(message)
        else:
            quoted = self._scrubber.error(line)[:_QUOTED_CHARS].decode(errors="replace")
            text = f"The agent {name} wrote {quoted!r}, which is not ACP. Check its command."
            self.end(Failure("upstream_invalid", text))

    def _settle(self, response: Json) -> None:
        future = self._pending.get(response["id"]) if type(response.get("id")) is int else None
        if not future or future.done():
            return
        if error := member(response, "error"):
            details = error.get("data")
            text = f"The agent {self._upstream.name} answered: {string(error, 'message')}"
            text += f" ({as_text(details)[:_QUOTED_CHARS]})" if details else ""
            if error.get("code") == LOGIN_NEEDED:
                fix = "It needs a login, made in a terminal by the user that the proxy runs as"
                text = ". ".join(filter(None, (text.rstrip("."), fix, *self.ways_to_log_in)))
            failure = Failure("upstream_error", well_formed(text))
            future.set_exception(AgentError(failure, error.get("code")))
        else:
            future.set_result(member(response, "result"))

    def _forget(self, request_id: int) -> None:
        future = self._pending.pop(request_id)
        if not future.cancelled():
            future.exception()  # nobody may be waiting for it any more

    def _gone(self) -> None:
        status = self._transport.get_returncode() if self._transport else None
        if status is None:
            how = "closed its output"
        else:
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
        text = f"The agent {self._upstream.name} {how}. The next message starts it again."
        self.end(Failure("upstream_cut", self.with_last_words(text)))

    def _unstarted(self, reason: str) -> AgentError:
        text = f"The agent {self._upstream.name} cannot be started: {reason}"
        failure = Failure("upstream_unreachable", text)
        self.end(failure)
        return AgentError(failure)

    async def _reap(self) -> None:
        if self._reaper:
            await self._reaper.communicate(b"\n")
        if self._transport:
            self._transport.close()
            await self._exited.wait()
