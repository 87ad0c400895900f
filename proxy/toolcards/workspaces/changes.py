"""What lies between two checkpoints. This blocks, needs no lock, and works at any replica."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from toolcards.workspaces.programs import WorkspaceError, split_paths
from toolcards.workspaces.project import SHARED
from toolcards.workspaces.snapshots import Snapshots

# git takes a larger file for a binary one, and does not compare its lines.
_SHOWN = ("-c", "core.bigFileThreshold=1m", "-c", "core.quotePath=false")
_LINES_OF_FILE = 1000
_LINE_BYTES = 2000
_DIFF_BYTES = 190_000


class ChangedFile(NamedTuple):
    path: str
    # git's letter: A for added, D for deleted, R for renamed, M or T for changed.
    status: str
    # None for a binary or large file.
    lines: tuple[int, int] | None


class Changes:
    def __init__(self, folder: Path, before: str, after: str, uploads: Sequence[str] = ()) -> None:
        """`folder` is a workspace's. `uploads` are paths that users attached."""
        own = folder / "checkpoints"
        self._git = Snapshots(own if own.exists() else folder.with_name(SHARED), folder, 0).git
        self._trees = self._files_of(before), self._files_of(after)
        self._uploads = uploads

    @classmethod
    def of(
        cls, workspaces: Path, name: str, before: str, after: str, uploads: Sequence[str] = ()
    ) -> "Changes":
        return cls(find_workspace(workspaces, name), before, after, uploads)

    def files(self) -> list[ChangedFile]:
        fields = iter(split_paths(self._diff(self._attached(), "-z", "--raw", "--numstat")))
        named: list[tuple[str, str]] = []
        counts: list[tuple[int, int] | None] = []
        for field in fields:
            if field.startswith(":"):
                status = field.split()[-1][0]
                paths = [next(fields) for _ in range(1 + (status == "R"))]
                named.append((paths[-1], status))
            else:
                added, removed, path = field.split("\t", 2)
                counts.append(None if added == "-" else (int(added), int(removed)))
                if not path:  # the two names of a renamed file follow
                    next(fields), next(fields)
        return [ChangedFile(*name, count) for name, count in zip(named, counts, strict=True)]

    def shown(self) -> str:
        """The diff for a person to read, which says what it leaves out."""
        with TemporaryFile() as diff:
            self._diff(self._attached(), "--patch", into=diff)
            diff.seek(0)
            return b"".join(_shortened(diff)).decode(errors="replace")

    def write_patch(self, into: IO[bytes]) -> None:
        """For `git apply` in the project, which lacks the attached files."""
        self._diff(self._uploads, "--patch", "--binary", into=into, settings=())

    def write_file(self, path: str, into: IO[bytes]) -> None:
        """As it was afterwards. A link gives its own text."""
        self._git("cat-file", "blob", f"{self._trees[1]}:{path}", into=into)

    def _attached(self) -> list[str]:
        """An attached file counts only if the agent has changed it."""
        if not self._uploads:
            return []
        words = "diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", *self._trees
        return sorted(set(split_paths(self._git(*words))).intersection(self._uploads))

    def _diff(
        self,
        left_out: Sequence[str],
        *options: str,
        into: IO[bytes] | None = None,
        settings: Sequence[str] = _SHOWN,
    ) -> bytes:
        paths = (f":(exclude,literal){path}" for path in left_out)
        words = "diff-tree", "-r", "-M", *options, *self._trees, "--", *paths
        return self._git(*settings, *words, into=into)

    def _files_of(self, checkpoint: str) -> str:
        """git has no entry for a folder that is empty."""
        found = self._git("cat-file", "--batch-check", given=os.fsencode(f"{checkpoint}\n"))
        if found.endswith(b" missing\n"):
            found = self._git("hash-object", "-t", "tree", "--stdin")
        return found.split()[0].decode()


def find_workspace(workspaces: Path, name: str) -> Path:
    for folder in workspaces.glob(f"*/{name}"):
        return folder
    raise WorkspaceError(f"The workspace {name} is not in the folder of workspaces.")


def _shortened(diff: IO[bytes]) -> Iterator[bytes]:
    room, lines, left_out = _DIFF_BYTES, 0, 0
    for line in diff:
        if line.startswith(b"diff --git ") and room > 0:
            yield _note(left_out)
            lines = left_out = 0
        lines += 1
        if lines > _LINES_OF_FILE or room <= 0:
            left_out += 1
        elif not line.startswith(b"index "):
            kept = line if len(line) <= _LINE_BYTES else line[:_LINE_BYTES] + "…\n".encode()
            room -= len(kept)
            yield kept
    yield _note(left_out)


def _note(left_out: int) -> bytes:
    return f"\\ {left_out:,} more lines are in changes.patch.\n".encode() if left_out else b""
