"""The bubblewrap command for a sandbox. It has the system's programs and what it is given."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from toolcards.workspaces.files import clear_way
from toolcards.workspaces.programs import WorkspaceError, run

_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc/ld.so.cache")
# Not all of /etc, where the proxy's account may be able to read keys.
_IN_ETC = (
    *("alternatives", "fonts", "group", "hosts", "java*", "localtime", "mime.types"),
    *("nsswitch.conf", "os-release", "passwd", "protocols", "python3*", "services", "terminfo"),
    *("ca-certificates", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs"),
    *("ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf"),
)
_WITHOUT = "pass --no-sandbox, which gives everyone who can chat the proxy's account."


class Mount(NamedTuple):
    source: Path
    target: Path
    writable: bool = False
    # Whether it belongs to this sandbox alone, so that what the agent left in it may be removed.
    private: bool = False


def shared(paths: Iterable[Path]) -> list[Mount]:
    """Those that exist, read-only and each at its own path."""
    return [Mount(path.resolve(), path) for path in paths if path.exists()]


def check_sandbox() -> None:
    """Raises WorkspaceError if none can be made."""
    if sys.platform != "linux":
        raise WorkspaceError(f"A sandbox for an agent needs Linux. On this system, {_WITHOUT}")
    if not shutil.which("bwrap"):
        fix = "Install it, as with `apt install bubblewrap`, or"
        raise WorkspaceError(f"A sandbox for an agent needs bubblewrap. {fix} {_WITHOUT}")
    try:
        run([*sandbox_command([], Path("/")), "true"], env={"PATH": os.defpath})
    except WorkspaceError as error:
        fix = "Let the proxy's account make user namespaces (see docs/workspaces.md), or"
        raise WorkspaceError(f"No sandbox can be made here ({error}). {fix} {_WITHOUT}") from None


def sandbox_command(mounts: Sequence[Mount], cwd: Path, hidden: Iterable[Path] = ()) -> list[str]:
    """It has no network but its own loopback. `hidden` paths are covered wherever they show."""
    etc = shared(path for pattern in _IN_ETC for path in Path("/etc").glob(pattern))
    system = [*shared(map(Path, _PROGRAMS)), *etc]
    placed: list[Mount] = []
    words = [*_bwrap(), "--unshare-all", "--proc", "/proc", "--dev", "/dev"]
    for mount in sorted([*system, *mounts], key=lambda mount: len(mount.target.parts)):
        if outer := _holder(placed, mount.target):
            inside = mount.target.relative_to(outer.target)
            if outer.private:
                clear_way(outer.source, inside, is_folder=mount.source.is_dir())
            elif not (outer.writable or mount.writable):
                continue  # it shows already
        placed.append(mount)
        words += _bind(mount)
    for path in filter(Path.exists, hidden):
        for mount in (mount for mount in placed if path.is_relative_to(mount.source)):
            words += _cover(placed, mount, path)
    return [*words, "--remount-ro", "/", "--chdir", str(cwd), "--"]


def confined_command(read: Iterable[Path], write: Iterable[Path]) -> list[str]:
    """For the proxy's own work on an agent's files, so that no link can lead anywhere else."""
    mounts = [*(Mount(p, p) for p in read), *(Mount(p, p, writable=True) for p in write)]
    binds = (word for mount in (*_programs(), *mounts) for word in _bind(mount))
    return [*_bwrap(), "--dev", "/dev", *binds, "--chdir", "/", "--"]


@cache
def _programs() -> list[Mount]:
    return shared(map(Path, _PROGRAMS))


@cache
def _bwrap() -> list[str]:
    # Started by root, it would otherwise keep the capability to undo its mounts.
    rights = ["--unshare-user", "--cap-drop", "ALL", "--new-session", "--die-with-parent"]
    return [shutil.which("bwrap") or "bwrap", *rights]


def _bind(mount: Mount) -> list[str]:
    return ["--bind" if mount.writable else "--ro-bind", str(mount.source), str(mount.target)]


def _holder(placed: Sequence[Mount], target: Path) -> Mount | None:
    return next((mount for mount in reversed(placed) if target.is_relative_to(mount.target)), None)


def _cover(placed: Sequence[Mount], mount: Mount, path: Path) -> list[str]:
    inside = path.relative_to(mount.source)
    target = mount.target / inside
    if _holder(placed, target) is not mount:
        return []
    # A mount point cannot be renamed, which would uncover the path for the next sandbox.
    above = reversed(inside.parents[:-1]) if mount.writable else ()
    pins = (Mount(mount.source / folder, mount.target / folder, True) for folder in above)
    words = [word for pin in pins for word in _bind(pin)]
    if path.is_file():
        return [*words, "--ro-bind", os.devnull, str(target)]
    beneath = (inner for inner in placed if inner.target.is_relative_to(target))
    return [*words, "--tmpfs", str(target), *(word for inner in beneath for word in _bind(inner))]
