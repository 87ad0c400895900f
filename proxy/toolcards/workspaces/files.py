"""Reading and writing under a folder that an agent can write, without following its links."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath


@contextmanager
def _parent(root: Path, path: PurePath, *, create: bool) -> Iterator[int]:
    """A descriptor of the folder that holds `path`. Raises OSError at a link."""
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in path.parts[:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer = folder
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def read_beneath(root: Path, path: PurePath, limit: int) -> bytes:
    """At most `limit` bytes. Raises OSError."""
    with _parent(root, path, create=False) as folder:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # it may be a named pipe
        descriptor = os.open(path.name, flags, dir_fd=folder)
    try:
        return os.read(descriptor, limit)
    finally:
        os.close(descriptor)


def write_beneath(root: Path, path: PurePath, data: bytes, mode: int = 0o600) -> None:
    """The file is replaced whole or not at all. Raises OSError."""
    draft = f".{secrets.token_hex(8)}.tmp"
    with _parent(root, path, create=True) as folder:
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
            os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def replace_file(path: Path, data: bytes) -> None:
    """For a file of the proxy's own, which a full disk must leave as it was."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(data)
    draft.replace(path)


def clear_way(root: Path, path: PurePath, *, is_folder: bool) -> None:
    """Remove links and files of the wrong kind on the way to `path`. No agent may be running."""
    for depth in range(1, len(path.parts) + 1):
        place = root.joinpath(*path.parts[:depth])
        wants_folder = is_folder or depth < len(path.parts)
        if not os.path.lexists(place):
            return
        if not (stat.S_ISDIR if wants_folder else stat.S_ISREG)(place.lstat().st_mode):
            remove(place)


def is_direct(root: Path, path: str) -> bool:
    """Whether no link leads to the folder `path`. `root` has none."""
    folder = root / path
    return os.path.realpath(folder) == str(folder)


def remove(path: Path) -> None:
    """Also what is read-only, as Go's module cache is."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)
