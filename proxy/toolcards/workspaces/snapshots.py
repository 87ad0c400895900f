"""Snapshots of a folder, as trees in a git repository of the proxy's own.

The repository is outside the folder, so git reads no setting, hook or filter from there. It has no
commits and is never collected: a tree lasts until the repository is deleted.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import IO

from toolcards.workspaces.files import is_direct
from toolcards.workspaces.programs import WorkspaceError, join_paths, run, split_paths
from toolcards.workspaces.sandbox import confined_command

_CONFIG = """\
[core]
repositoryformatversion = 1
protectNTFS = false
looseCompression = 1
[checkout]
workers = 0
[extensions]
objectFormat = {}
"""
# Files keep their bytes, whatever a .gitattributes says.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding !diff\n"
_PLACEHOLDER = ".toolcards-placeholder"
_EMPTY_SHA1, _EMPTY_SHA256 = (
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
)


@cache
def git_program() -> str:
    return shutil.which("git") or "git"


def make_repository(
    folder: Path, object_format: str, borrows_from: Path | None = None, config: str = _CONFIG
) -> None:
    """What `git init` makes, less its templates and the cost of a process."""
    for name in ("objects/info", "objects/pack", "refs/heads", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "config").write_text(config.format(object_format))
    if borrows_from:
        (folder / "objects/info/alternates").write_bytes(os.fsencode(borrows_from / "objects\n"))
    (folder / "HEAD").write_text("ref: refs/heads/main\n")


class Snapshots:
    """Whoever changes it must hold a lock."""

    def __init__(
        self, repository: Path, folder: Path, limit: int, confined_to: Sequence[Path] | None = None
    ) -> None:
        """With `confined_to`, the git that reads files sees only those paths and these two."""
        self.repository = repository
        self.folder = folder
        self._limit = limit
        self._confined_to = confined_to

    def create(
        self, object_format: str, borrows_from: Path | None = None, ignored: Iterable[str] = ()
    ) -> None:
        """`ignored` are lines as in a .gitignore."""
        make_repository(self.repository, object_format, borrows_from)
        (self.repository / "info/attributes").write_text(_ATTRIBUTES)
        (self.repository / "info/exclude").write_bytes(os.fsencode("\n".join(ignored) + "\n"))

    @property
    def object_format(self) -> str:
        return (self.repository / "config").read_text().split()[-1]

    def git(
        self,
        *words: str,
        given: bytes | IO[bytes] = b"",
        confined: bool = False,
        into: IO[bytes] | None = None,
        **variables: str | Path,
    ) -> bytes:
        env = {
            "GIT_DIR": self.repository,
            "GIT_WORK_TREE": self.folder,
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            **variables,
        }
        command = [git_program(), "-C", str(env["GIT_WORK_TREE"]), *words]
        if confined and self._confined_to is not None:
            read = [self.folder, *self._confined_to]
            if not git_program().startswith(("/usr/", "/bin/", "/nix/")):
                read.append(Path(git_program()).parent.parent)
            command[:0] = confined_command(read, [self.repository])
        texts = {name: str(value) for name, value in env.items()}
        return run(command, env=texts, given=given, into=into)

    def take(self) -> str:
        """The tree of every file that is not ignored, or that an earlier snapshot has."""
        self.unlock()
        entered: set[str] = set()
        while True:
            listed = self.git("ls-files", "-z", "--modified", "--others", "--exclude-standard")
            paths = split_paths(listed)
            nested = {path for path in paths if path.endswith("/")} - entered
            if not nested:
                return self.update([path for path in paths if not path.endswith("/")])
            # git lists another repository as one entry, unless it knows a file in there.
            empty = _EMPTY_SHA1 if self.object_format == "sha1" else _EMPTY_SHA256
            entries = join_paths([f"100644 {empty}\t{path}{_PLACEHOLDER}" for path in nested])
            self.git("update-index", "-z", "--add", "--replace", "--index-info", given=entries)
            entered |= nested

    def update(self, paths: Sequence[str], dropped: Sequence[str] = ()) -> str:
        """The last tree, with `paths` as they are now and without the `dropped` ones."""
        files, gone, size = list[str](), list(dropped), 0
        folder, has_no_link = str(self.folder), cache(lambda path: is_direct(self.folder, path))
        for path in paths:
            found = _size(f"{folder}/{path}") if has_no_link(path.rpartition("/")[0]) else None
            (gone if found is None else files).append(path)
            size += found or 0
        if size > self._limit:
            limit = f"limits.workspace_bytes ({self._limit})"
            raise WorkspaceError(f"Its files take {size} bytes, which is more than {limit}.")
        if gone:
            self.git("update-index", "-z", "--force-remove", "--stdin", given=join_paths(gone))
        if files:
            words = "update-index", "-z", "--add", "--remove", "--replace", "--stdin"
            self.git(*words, given=join_paths(files), confined=True)
        return self.git("write-tree").decode().strip()

    def unlock(self) -> None:
        """A git that was killed leaves its lock."""
        (self.repository / "index.lock").unlink(missing_ok=True)


def _size(path: str) -> int | None:
    """None for what git cannot hold, or the proxy cannot read."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    is_file = stat.S_ISREG(found.st_mode) and os.access(path, os.R_OK)
    return found.st_size if is_file or stat.S_ISLNK(found.st_mode) else None
