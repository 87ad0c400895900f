"""One session's files, and a checkpoint for each of its turns.

    tree/work    the copy of the project, which a sandbox shows at the project's own path
    tree/git     the agent's repository, beside its files so that a checkpoint has its commits too
    home, tmp    the agent's own, and in no checkpoint
    checkpoints  the proxy's repository of snapshots of `tree`
    turns.json   each turn's checkpoints

A turn is recorded before it runs, and its checkpoint is taken by whoever next holds the lock. So a
turn that was killed has one too. In place there is no `tree`, and snapshots are of the project.
"""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path, PurePath

import msgspec
from filelock import FileLock, Timeout

from toolcards.workspaces.changes import Changes
from toolcards.workspaces.files import is_direct, remove, replace_file, write_beneath
from toolcards.workspaces.programs import WorkspaceError, join_paths, run, split_paths
from toolcards.workspaces.project import Project, literal_pattern
from toolcards.workspaces.sandbox import Mount, confined_command, shared
from toolcards.workspaces.snapshots import Snapshots

UPLOADS = "uploads"
LOCK_POLL_SECONDS = 0.05
_UNSAFE = re.compile(r"[^\w.+-]+")
_LONGEST_NAME = 60  # characters, of up to four bytes each
_COPY = 'tar -C "$1" --null -T - -cf - | tar -C "$2" --no-same-owner -xpf -'


class BusyError(WorkspaceError):
    """Trying again later may help."""

    def __init__(self, message: str = "The agent is still at work in this chat.") -> None:
        super().__init__(message)


class Checkpoints(msgspec.Struct):
    """A turn's. `after` is None while it is still to be taken, and empty if that failed."""

    before: str
    after: str | None = None


class Journal(msgspec.Struct):
    # The latest checkpoint, and the workspace and turn that this one branched from.
    latest: str = ""
    parent: tuple[str, str] | None = None
    turns: dict[str, Checkpoints] = {}


def read_journal(folder: Path) -> Journal:
    try:
        return msgspec.json.decode((folder / "turns.json").read_bytes(), type=Journal)
    except FileNotFoundError:
        return Journal()


class Lock:
    """Held for as long as an agent's process lives. Whoever waits for it leaves a sign."""

    def __init__(self, folder: Path) -> None:
        self._lock = FileLock(folder / "lock", thread_local=False)
        self._sign = folder / "wanted"

    @property
    def is_wanted(self) -> bool:
        return self._sign.exists()

    @property
    def is_held(self) -> bool:
        return self._lock.is_locked

    def try_to_take(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            self._sign.touch()
            return False
        self._sign.unlink(missing_ok=True)
        return True

    def release(self) -> None:
        self._lock.release(force=True)

    @contextmanager
    def held(self, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        while not self.try_to_take():
            if time.monotonic() > deadline:
                raise BusyError
            time.sleep(LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            self.release()


class Workspace:
    """Whoever changes it must hold its `lock`. Checkpoints can be read without."""

    def __init__(self, project: Project, name: str) -> None:
        self.project = project
        self.name = name
        self.folder = project.folder / name
        self.lock = Lock(self.folder)
        self.home = self.folder / "home"
        self._tree = self.folder / "tree"
        # Where the agent's files really are.
        self.work = project.cwd if project.in_place else self._tree / "work"
        borrowed = [project.shared.repository] if project.sandbox else None
        own = Snapshots(self.folder / "checkpoints", self._tree, project.most_bytes, borrowed)
        self.snapshots = project.shared if project.in_place else own

    @classmethod
    def new(cls, project: Project, chat: str) -> "Workspace":
        """It is empty until `fill`. `chat` is the same for all branches of a conversation."""
        workspace = cls(project, f"{chat}-{secrets.token_hex(8)}")
        project.workspaces.mkdir(0o700, parents=True, exist_ok=True)
        project.folder.mkdir(0o700, exist_ok=True)
        workspace.folder.mkdir()
        return workspace

    @property
    def chat(self) -> str:
        return self.name.partition("-")[0]

    @property
    def journal(self) -> Journal:
        return read_journal(self.folder)

    @property
    def mounts(self) -> list[Mount]:
        """Those of its sandbox, but for the home."""
        cwd, temporary = self.project.cwd, Mount(self.folder / "tmp", Path("/tmp"), True, True)
        if self.project.in_place:
            # All of it, since a new file there, such as `commondir`, can name another config.
            guarded = [Mount(path, path) for path in [self.project.repository] if path]
            return [temporary, Mount(cwd, cwd, writable=True), *guarded]
        mounts = [temporary, Mount(self.work, cwd, True, True)]
        if (repository := self._tree / "git").exists():
            history = self.project.shared.repository / "objects"
            mounts += [Mount(repository, repository, writable=True), *shared([history])]
        return mounts

    def is_at(self, turn: str) -> bool:
        """Whether this is its last turn."""
        return next(reversed(self.journal.turns), None) == turn

    def fill(self, parent: "Workspace | None", turn: str, wait_seconds: float) -> None:
        """Give it the files that `parent` had after that turn, or else those of the project."""
        self.home.mkdir()
        (self.folder / "tmp").mkdir()
        journal = Journal(parent=(parent.name, turn) if parent else None)
        if not self.project.in_place:
            self.work.mkdir(parents=True)
            if parent:
                journal.latest = self._branch(parent, parent.after(turn, wait_seconds))
            else:
                journal.latest = self._copy_project()
            if (self._tree / "git").exists():
                (self.work / ".git").write_bytes(os.fsencode(f"gitdir: {self._tree / 'git'}\n"))
        self._save(journal)

    def begin(self, turn: str, *, afresh: bool = False) -> None:
        """With `afresh`, what has been written since the last checkpoint is not this turn's."""
        if turn not in self.journal.turns:
            with suppress(WorkspaceError):  # the next turn may be the one that mends it
                self.checkpoint()
        journal = self.journal
        if turn in journal.turns:
            journal.turns[turn].after = None
        else:
            if afresh or self.project.in_place:
                journal.latest = self._snapshot()
            journal.turns[turn] = Checkpoints(journal.latest)
        self._save(journal)

    def checkpoint(self) -> None:
        """End the last turn, unless it has its checkpoint."""
        journal = self.journal
        last = next(reversed(journal.turns.values()), None)
        if last and last.after is None:
            last.after = ""
            try:
                last.after = journal.latest = self._snapshot()
            finally:
                self._save(journal)

    def after(self, turn: str, wait_seconds: float) -> str:
        """That turn's checkpoint, which is empty if it has none. The lock must not be held."""
        if self.journal.turns[turn].after is None:
            with self.lock.held(wait_seconds), suppress(WorkspaceError):
                self.checkpoint()
        return self.journal.turns[turn].after or ""

    def upload(self, name: str, data: bytes) -> str:
        """Write a file under a safe name that is free, and give its path. Then `begin` afresh."""
        base = re.split(r"[/\\]", name)[-1]
        safe = PurePath(_UNSAFE.sub("_", base).lstrip(".-")[-_LONGEST_NAME:] or "file")
        names = chain([safe.name], (f"{safe.stem}-{n}{safe.suffix}" for n in count(2)))
        free = next(one for one in names if not os.path.lexists(self.work / UPLOADS / one))
        write_beneath(self.work, PurePath(UPLOADS, free), data, 0o644)
        return f"{UPLOADS}/{free}"

    def changed_by_discarded_turns(self, wait_seconds: float) -> list[str]:
        """The files that were changed by this chat's turns that this branch does not follow."""
        names = (folder.name for folder in self.project.folder.glob(f"{self.chat}-*"))
        others = {name: Workspace(self.project, name) for name in names if name != self.name}
        discarded = {name: list(other.journal.turns) for name, other in others.items()}
        parent = self.journal.parent
        while parent and parent[0] in others:
            name, turn = parent
            del discarded[name][: discarded[name].index(turn) + 1]
            parent = others[name].journal.parent
        changed: set[str] = set()
        for name, turns in discarded.items():
            for turn in turns:
                if after := others[name].after(turn, wait_seconds):
                    before = others[name].journal.turns[turn].before
                    changed.update(one.path for one in Changes(self.folder, before, after).files())
        return sorted(changed)

    def _save(self, journal: Journal) -> None:
        replace_file(self.folder / "turns.json", msgspec.json.encode(journal))

    def _snapshot(self) -> str:
        if self.project.in_place:
            return self.project.snapshot_in_place()
        return f"{self.snapshots.take()}:work"

    def _create_snapshots(self) -> None:
        project = self.project
        included = (literal_pattern(f"work/{path}") for path in project.include)
        ignored = ["/git/**/*.lock", *included]
        self.snapshots.create(project.shared.object_format, project.shared.repository, ignored)

    def _copy_project(self) -> str:
        project = self.project
        tree, history = project.snapshot_for_copy()
        self._create_snapshots()
        self.snapshots.git("read-tree", "-u", "--prefix=work/", tree)
        if history:
            project.make_agents_repository(self._tree / "git", history)
        self._copy(project.cwd, list(project.include), confined=False)
        return tree

    def _branch(self, parent: "Workspace", checkpoint: str) -> str:
        if not checkpoint:
            raise WorkspaceError(
                "The turn before this message has no checkpoint, so its files cannot be brought "
                "back. Edit an earlier message, or write a new one after the last reply."
            )
        self._create_snapshots()
        shutil.copytree(
            parent.snapshots.repository / "objects",
            self.snapshots.repository / "objects",
            ignore=shutil.ignore_patterns("info", "tmp_*"),
            copy_function=os.link,
            dirs_exist_ok=True,
        )
        self.snapshots.git("read-tree", "-u", "--reset", checkpoint.partition(":")[0])
        if (self._tree / "git").exists():
            for name in ("refs", "objects"):  # git needs them even if they are empty
                if not os.path.lexists(self._tree / "git" / name):
                    (self._tree / "git" / name).mkdir()
        options = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        listed = split_paths(parent.snapshots.git("ls-files", *options, "work", confined=True))
        paths = [path.removeprefix("work/").rstrip("/") for path in listed]
        # The repositories that the agent made are in no checkpoint either.
        folders = (Path(folder).relative_to(self.work) for folder, _, _ in os.walk(self.work))
        paths += (str(f / ".git") for f in folders if (parent.work / f / ".git").is_dir())
        if (self._tree / "git").exists():
            paths = [path for path in paths if path != ".git"]
        self._copy(parent.work, paths, confined=self.project.sandbox)
        return checkpoint

    def _copy(self, source: Path, paths: list[str], *, confined: bool) -> None:
        """Those of `paths` that `source` has, and the workspace lacks."""
        paths = [
            f"./{path}"
            for path in paths
            if os.path.lexists(source / path)
            and not os.path.lexists(self.work / path)
            and is_direct(self.work, path.rpartition("/")[0])
        ]
        if not paths:
            return
        if (size := sum(_bytes_under(source / path) for path in paths)) > self.project.most_bytes:
            limit = f"limits.workspace_bytes ({self.project.most_bytes})"
            raise WorkspaceError(f"Its ignored files take {size} bytes, more than {limit}.")
        sandbox = confined_command([source], [self.work]) if confined else []
        command = [*sandbox, "sh", "-c", _COPY, "sh", str(source), str(self.work)]
        run(command, env={"PATH": os.defpath}, given=join_paths(paths))
        if source == self.project.cwd:
            for path in self.project.hidden_inside():
                if is_direct(self.work, path.rpartition("/")[0]):
                    remove(self.work / path)


def _bytes_under(path: Path) -> int:
    size = 0
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            return path.lstat().st_size
        for inner in path.iterdir():
            size += _bytes_under(inner)
    return size
