"""The folder that an agent is given, and what its workspaces share: one copy of its history."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from filelock import FileLock

from toolcards.workspaces.files import replace_file
from toolcards.workspaces.programs import run, split_paths
from toolcards.workspaces.snapshots import Snapshots, git_program, make_repository

SHARED = "shared"
# These are left out of a copy unless git tracks them.
_CREDENTIALS = (
    *(".env", ".env.*", "!.env.example", ".envrc", ".netrc", ".npmrc", ".pypirc"),
    *(".git-credentials", ".aws/", ".ssh/", ".gnupg/"),
)
_EXCLUDES = [f"--exclude={pattern}" for pattern in _CREDENTIALS]
_OTHERS = ("ls-files", "-z", "--others", "--exclude-standard", *_EXCLUDES)
_PUBLIC_REFS = ("refs/heads", "refs/tags", "refs/remotes")
# The project's own config may hold tokens, in the URLs of remotes or in headers.
_AGENTS_CONFIG = """\
[core]
repositoryformatversion = 1
[user]
name = Coding agent
email = agent@localhost
[extensions]
objectFormat = {}
"""


class History(NamedTuple):
    # The text of the files HEAD, packed-refs and shallow.
    head: str
    refs: str
    shallow: str
    has_commit: bool


@dataclass(frozen=True, kw_only=True)
class Project:
    cwd: Path
    # The folder of all workspaces. No path here has a link in it.
    workspaces: Path
    in_place: bool = False
    sandbox: bool = True
    # Paths relative to `cwd` that are copied although they are ignored.
    include: tuple[str, ...] = ()
    exclude: tuple[Path, ...] = ()
    store: Path
    most_bytes: int
    # Its .git, if it had one before any agent ran. A later one may be an agent's link.
    repository: Path | None = None

    @property
    def folder(self) -> Path:
        key = sha256(os.fsencode(f"{self.cwd}\0{self.in_place}")).hexdigest()
        return self.workspaces / key[:16]

    @property
    def hidden(self) -> list[Path]:
        """What no agent may read. Files come and go beside the store."""
        beside = self.store.parent.glob(f"{glob.escape(self.store.name)}*")
        return [*self.exclude, self.workspaces, *beside]

    @property
    def shared(self) -> Snapshots:
        """Snapshots of `cwd` itself, in the repository that also has its history."""
        confined_to = () if self.in_place and self.sandbox else None
        return Snapshots(self.folder / SHARED, self.cwd, self.most_bytes, confined_to)

    def snapshot_in_place(self) -> str:
        shared = self.shared
        with lock_of_shared(self.folder):
            if not (shared.repository / "HEAD").exists():
                shared.create("sha1", ignored=map(literal_pattern, self.hidden_inside()))
            return shared.take()

    def snapshot_for_copy(self) -> tuple[str, History | None]:
        """The tree of its files. After this, `shared` has the history too."""
        shared = self.shared
        with lock_of_shared(self.folder):
            object_format, history = self._history() if self._is_top() else ("sha1", None)
            if not (shared.repository / "HEAD").exists():
                shared.create(object_format)
            if history:
                self._copy_history(history)
            shared.unlock()
            paths, hidden = list(self._files()), self.hidden_inside()
            under = tuple(f"{path}/" for path in hidden)
            paths = [p for p in paths if p not in hidden and not p.startswith(under)]
            dropped = set(split_paths(shared.git("ls-files", "-z"))).difference(paths)
            return shared.update(paths, list(dropped)), history

    def make_agents_repository(self, folder: Path, history: History) -> None:
        make_repository(folder, self.shared.object_format, self.shared.repository, _AGENTS_CONFIG)
        files = {"HEAD": history.head, "packed-refs": history.refs, "shallow": history.shallow}
        for name, text in files.items():
            if text:
                (folder / name).write_bytes(os.fsencode(text))
        if history.has_commit:
            self.shared.git("read-tree", "HEAD", GIT_DIR=folder)

    def hidden_inside(self) -> list[str]:
        inside = (path for path in self.hidden if path.is_relative_to(self.cwd))
        return [path.relative_to(self.cwd).as_posix() for path in inside]

    def _is_top(self) -> bool:
        """A folder further down gets no history, which would show it the rest."""
        return (self.cwd / ".git").exists()

    def _git(
        self,
        *words: str,
        given: bytes = b"",
        accepted: tuple[int, ...] = (0,),
        into: IO[bytes] | None = None,
    ) -> bytes:
        """In the project's own repository, which no agent can write, with the account's config."""
        options = "-C", str(self.cwd), "-c", "safe.directory=*", "-c", "core.fsmonitor=false"
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        command = (git_program(), *options, *words)
        return run(command, env=env, given=given, accepted=accepted, into=into)

    def _files(self) -> Iterator[str]:
        # A repository further up has a say, unless it ignores this whole folder.
        in_repository = self._is_top() or (
            any((folder / ".git").exists() for folder in self.cwd.parents)
            and self._git("check-ignore", "-vn", ".", accepted=(0, 1, 128)).startswith(b"::")
        )
        if not in_repository:
            yield from self._plain_files("")
            return
        for entry in split_paths(self._git(*_OTHERS, "--cached", "--stage", "-t")):
            path = entry[2:] if entry[0] == "?" else entry.partition("\t")[2]
            if path.endswith("/") or entry.startswith("H 160000 "):  # another repository
                yield from self._plain_files(f"{path.rstrip('/')}/")
            else:
                yield path

    def _plain_files(self, prefix: str) -> Iterator[str]:
        shared, folder = self.shared, self.cwd / prefix
        if folder.is_dir():
            no_index = shared.repository / "no-index"
            listed = shared.git(*_OTHERS, GIT_WORK_TREE=folder, GIT_INDEX_FILE=no_index)
            for path in (prefix + path for path in split_paths(listed)):
                yield from self._plain_files(path) if path.endswith("/") else (path,)

    def _history(self) -> tuple[str, History]:
        asked = "--show-object-format", "--git-path", "shallow", "--git-path", "HEAD"
        said = self._git("rev-parse", *asked, "-q", "--verify", "HEAD", accepted=(0, 1))
        object_format, shallow, head, *commit = os.fsdecode(said).splitlines()
        refs = self._git("for-each-ref", "--format=%(objectname) %(refname)", *_PUBLIC_REFS)
        texts = (_text(self.cwd / head), os.fsdecode(refs), _text(self.cwd / shallow))
        return object_format, History(*texts, has_commit=bool(commit))

    def _copy_history(self, history: History) -> None:
        """Only what is new, and only what a branch or tag leads to. A stash may hold secrets."""
        repository = self.shared.repository
        tips = sorted(set(re.findall(r"(?m)^[0-9a-f]{40,}", history.head + history.refs)))
        shallow, _, copied = _text(repository / "copied").partition("--\n")
        known = copied.split() if shallow == history.shallow else []
        if set(tips) <= set(known):
            return
        asked = "\n".join([*known, ""]).encode()
        found = self._git("cat-file", "--batch-check=%(objectname)", given=asked).decode()
        revisions = [*tips, *(f"^{tip}" for tip in found.splitlines() if " " not in tip), ""]
        options = "--revs", "--quiet", "--delta-base-offset", "--missing=allow-promisor"
        # Given a name to write to, it would begin in the project, which may be read-only.
        with TemporaryFile(dir=repository) as pack:
            given = "\n".join(revisions).encode()
            self._git("pack-objects", "--stdout", *options, given=given, into=pack)
            pack.seek(0)
            self.shared.git("index-pack", "--stdin", given=pack)
        replace_file(repository / "copied", "\n".join([f"{history.shallow}--", *tips]).encode())


def lock_of_shared(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def literal_pattern(path: str) -> str:
    """The line of a .gitignore for exactly this path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path)


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.exists() else ""
