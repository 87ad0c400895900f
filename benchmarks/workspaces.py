"""What a workspace and a checkpoint cost beside git itself: python -m benchmarks.workspaces"""

import random
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness.install import CACHE
from benchmarks.harness.report import figure, spread, table
from toolcards.model.limits import Limits
from toolcards.workspaces.project import Project
from toolcards.workspaces.workspace import Workspace

ROUNDS = 7
_COMMITS = 20


def _git(folder: Path, *words: str | Path) -> None:
    author = "-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"
    subprocess.run(["git", "-C", folder, *author, *words], check=True, capture_output=True)


def _make_project(folder: Path, files: int) -> None:
    """Files of 4 KB in folders of 50. Each commit rewrites a tenth of them."""
    chance = random.Random(files)
    paths = [folder / f"part{number // 50}" / f"file{number}.py" for number in range(files)]
    _git(folder.parent, "init", folder)
    for commit in range(_COMMITS):
        for path in chance.sample(paths, files // 10) if commit else paths:
            path.parent.mkdir(exist_ok=True)
            path.write_text("".join(f"value = {chance.getrandbits(100)}\n" for _ in range(100)))
        _git(folder, "add", "-A")
        _git(folder, "-c", "gc.auto=0", "commit", "-m", f"Commit {commit}")
    _git(folder, "gc")


def _ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def _mb(folder: Path) -> str:
    return figure(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6)


def _measure(root: Path, files: int) -> list[list[str]]:
    source, most = root / "project", Limits().workspace_bytes
    _make_project(source, files)
    project = Project(
        cwd=source, workspaces=root / "workspaces", store=root / "db", most_bytes=most
    )
    first = _ms(partial(Workspace.new(project, "first").fill, None, "", 1))
    clones, copies, statuses, checkpoints = (list[float]() for _ in range(4))
    for number in range(ROUNDS):
        clone, workspace = root / f"clone{number}", Workspace.new(project, "chat")
        clones.append(_ms(partial(_git, root, "clone", source, clone)))
        copies.append(_ms(partial(workspace.fill, None, "", 1)))
    time.sleep(1.1)  # git reads again any file that is as young as its index
    for number in range(ROUNDS + 1):
        workspace.begin(str(number))
        for folder in (clone, workspace.work):
            (folder / "part0/file0.py").write_text(f"value = {number}\n")
        statuses.append(_ms(partial(_git, clone, "status")))
        checkpoints.append(_ms(workspace.checkpoint))
    pairs = {"A new workspace": (copies, clones), "A checkpoint": (checkpoints[1:], statuses[1:])}
    own = _mb(workspace.folder / "checkpoints"), _mb(workspace.folder / "tree/git")
    return [
        *(
            [f"{files:,}", what, spread(ours), spread(gits), figure(median(ours) / median(gits))]
            for what, (ours, gits) in pairs.items()
        ),
        [f"{files:,}", "The first workspace", figure(first), "", ""],
        [f"{files:,}", "The first checkpoint", figure(checkpoints[0]), figure(statuses[0]), ""],
        [f"{files:,}", "A chat's git data, MB", " + ".join(own), _mb(source / ".git"), ""],
    ]


def main() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    rows = []
    for files in (1000, 10_000):
        with TemporaryDirectory(dir=CACHE) as folder:
            rows += _measure(Path(folder).resolve(), files)
    table(
        "Workspaces", ("Files", "Work", "Toolcards, ms", "git clone or status, ms", "Ratio"), rows
    )


if __name__ == "__main__":
    main()
