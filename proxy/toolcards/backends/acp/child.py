"""An agent's process, and JSON-RPC over its pipes, one message a line."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from toolcards.backends.scrubber import Scrubber
from toolcards.display.text import as_on_a_terminal
from toolcards.jsontext import Json, as_text, dumps, member, string, well_formed
from toolcards.model.events import Failure
from toolcards.model.limits import Limits
from toolcards.protocols.decoder import parse_frame
from toolcards.protocols.upstream import Upstream

LOGIN_NEEDED = -32000
_STDIN, _STDOUT = 0, 1
_STDERR_KEPT = 4096
_QUOTED_CHARS = 300
# After an exit, what the process wrote last may still be in its pipes.
_LAST_WORDS_SECONDS = 0.1
# For it to save its session once its input has closed.
_EXIT_SECONDS = 1.0
_MOST_STRAY_LINES = 1000
# After a read this large, the pipe rests four times as long as it took, to leave CPU for others.
_FLOOD_BYTES = 32 * 1024
_UNREACHED = re.compile(r"(?i)connect|socket|fetch failed")


class Command(NamedTuple):
    words: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    # A descriptor for it to inherit.
    descriptor: int | None = None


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
        limits: Limits,
        scrubber: Scrubber,
        on_message: Callable[[Json, int], None],
    ) -> None:
        """`on_message` gets each request or notification, with its size in bytes."""
        self.failure: Failure | None = None
        self.ways_to_log_in: list[str] = []
        self._upstream = upstream
        self._line_bytes = limits.frame_bytes
        self._unread_bytes = 2 * limits.request_bytes
        self._stray_lines = 0
        self._has_spoken = False
        self._scrubber = scrubber
        self._deltas = scrubber.deltas()
        self._on_message = on_message
        self._ids = count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._line = bytearray()
        self._stderr = b""
        self._transport: asyncio.SubprocessTransport | None = None
        self._ending: asyncio.Task[None] | None = None
        self._exited = asyncio.Event()

    async def start(self, command: Command) -> None:
        """Raises AgentError."""
        try:
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *command.words,
                cwd=command.cwd,
                env=command.env,
                pass_fds=() if command.descriptor is None else (command.descriptor,),
                start_new_session=True,  # Ctrl+C leaves open turns their time to end
            )
        except OSError as error:
            text = f"The agent {self._upstream.name} cannot be started: {error.strerror}."
            raise AgentError(Failure("upstream_unreachable", text)) from None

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
        pipe = self._pipe(_STDIN)
        if pipe and not (self.failure or pipe.is_closing()):
            pipe.write(dumps({"jsonrpc": "2.0", **message}) + b"\n")
            if pipe.get_write_buffer_size() > self._unread_bytes:
                text = f"The agent {self._upstream.name} does not read what it is sent."
                self.end(Failure("upstream_invalid", text))

    def end(self, failure: Failure) -> asyncio.Task[None]:
        """Fail whatever is open. The task ends when the process and its children have."""
        if not self._ending:
            self.failure, self._ending = failure, asyncio.create_task(self._reap())
            for future in self._pending.values():
                if not future.done():
                    future.set_exception(AgentError(failure))
        return self._ending

    def with_last_words(self, message: str) -> str:
        written = self._scrubber.error(self._stderr).decode(errors="replace")
        # Without its colour codes, a key that they had split is whole again.
        said = self._scrubber.value(as_on_a_terminal(written)).strip()
        return f"{message} It last wrote: {said[-_QUOTED_CHARS:]}" if said else message

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        began = time.monotonic()
        if fd != _STDOUT:
            self._keep(data)
        elif not self.failure:
            self._split(data)
        if len(data) >= _FLOOD_BYTES and not self._exited.is_set():
            self._pipe(fd).pause_reading()
            rest = max(4 * (time.monotonic() - began), 0.001)
            asyncio.get_running_loop().call_later(rest, self._resume, fd)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDOUT:
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._gone)

    def process_exited(self) -> None:
        self._exited.set()
        self._resume(_STDOUT)
        asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._gone)

    def _pipe(self, fd: int) -> Any:
        return self._transport and self._transport.get_pipe_transport(fd)

    def _resume(self, fd: int) -> None:
        if (pipe := self._pipe(fd)) and not pipe.is_closing():
            pipe.resume_reading()

    def _keep(self, said: bytes) -> None:
        self._stderr = (self._stderr + said[-_STDERR_KEPT:])[-_STDERR_KEPT:]

    def _split(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        if whole and self._line:
            whole[0], self._line = bytes(self._line + whole[0]), bytearray()
        for line in whole:
            self._read(line)
        self._line += rest
        if len(self._line) > self._line_bytes:
            self._read(bytes(self._line))
            self._line.clear()

    def _read(self, line: bytes) -> None:
        name = self._upstream.name
        if self.failure:
            return
        if len(line) > self._line_bytes:
            text = f"The agent {name} sent a line over limits.frame_bytes ({self._line_bytes})."
            self.end(Failure("frame_too_large", text))
            return
        start = 0 if line[:1] == b"{" else max(0, line.find(b'{"'))  # a banner may lack its end
        lines = self._deltas.frame(self._scrubber.reply(line[start:]))
        if b'"session/update"' not in line:  # the agent may be waiting for an answer to it
            lines += self._deltas.release()
        for scrubbed in lines:
            self._take(scrubbed)

    def _take(self, line: bytes) -> None:
        name, message = self._upstream.name, parse_frame(line) or {}
        is_rpc = "jsonrpc" in message
        if is_rpc and string(message, "method"):
            self._stray_lines = 0
            self._on_message(message, len(line))
        elif is_rpc and ("result" in message or "error" in message):
            self._has_spoken = True
            self._settle(message)
        elif line.startswith(b'{"jsonrpc"') or self._stray_lines >= _MOST_STRAY_LINES:
            # Skipping a broken message could leave out a call, or the end of the turn.
            quoted = self._scrubber.error(line)[:_QUOTED_CHARS].decode(errors="replace")
            text = f"The agent {name} wrote {quoted!r}, which is not ACP. Check its command."
            self.end(Failure("upstream_invalid", text))
        else:  # a banner or a log line
            self._stray_lines += 1
            self._keep(line + b"\n")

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
                text = self._with_hint(text, "only the login and paths of its preset and `share`")
            elif _UNREACHED.search(text):
                text = self._with_hint(text, "a port of its host only if that is in `reach`")
            failure = Failure("upstream_error", well_formed(text))
            future.set_exception(AgentError(failure, error.get("code")))
        else:
            future.set_result(member(response, "result"))

    def _with_hint(self, text: str, has: str) -> str:
        return f"{text.rstrip('.')}. Its sandbox has {has}." if self._upstream.sandbox else text

    def _forget(self, request_id: int) -> None:
        future = self._pending.pop(request_id)
        if not future.cancelled():
            future.exception()  # nobody may be waiting for it any more

    def _gone(self) -> None:
        status = self._transport.get_returncode() if self._transport else None
        if status is None:
            how = "closed its output"
        elif status < 0 or status > 128:  # as bubblewrap and the reaper report a signal
            how = f"was killed by signal {abs(status) % 128}"
        else:
            how = f"exited with status {status}"
        text = f"The agent {self._upstream.name} {how}. The next message starts it again."
        if not self._has_spoken:
            text = self._with_hint(text, "only the account's paths that are in `share`")
        self.end(Failure("upstream_cut", self.with_last_words(text)))

    async def _reap(self) -> None:
        if not self._transport:
            return
        self._pipe(_STDIN).close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), _EXIT_SECONDS)
        if not self._exited.is_set():
            with suppress(psutil.Error):
                # Not the outer process, which exits only once everything under it has.
                outer = psutil.Process(self._transport.get_pid())
                for inner in await asyncio.to_thread(outer.children) or [outer]:
                    inner.kill()
        await self._exited.wait()
        self._transport.close()
