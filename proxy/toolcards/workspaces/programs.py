"""Running the programs that workspaces are made with."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

_QUOTED_CHARS = 300
_SECONDS = 600


class WorkspaceError(Exception):
    """The message is for the user, and names the cause."""


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    given: bytes | IO[bytes] = b"",
    into: IO[bytes] | None = None,
    accepted: tuple[int, ...] = (0,),
) -> bytes:
    """Its output, unless that goes `into` a file. `accepted` exit statuses are no failure."""
    name = Path(command[0]).name
    try:
        ran = subprocess.run(
            command,
            input=given if isinstance(given, bytes) else None,
            stdin=None if isinstance(given, bytes) else given,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            timeout=_SECONDS,
            start_new_session=True,  # Ctrl+C leaves open turns their time to end
        )
    except FileNotFoundError:
        raise WorkspaceError(f"Workspaces need the program {name}. Install it.") from None
    except subprocess.TimeoutExpired:
        raise WorkspaceError(f"{name} did not finish within {_SECONDS} seconds.") from None
    if ran.returncode not in accepted:
        said = " ".join(ran.stderr[:_QUOTED_CHARS].decode(errors="replace").split())
        raise WorkspaceError(said or f"{name} exited with status {ran.returncode}.")
    return ran.stdout or b""


def split_paths(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def join_paths(paths: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
