"""The paths that a program needs in a sandbox, if it is not one of the system's."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

_SHEBANG = re.compile(rb"#!\s*(?:\S*/env\s+(?:-S\s+)?)?(\S+)")
_IN_PREFIX = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_MOST_HOPS = 16


def install_of(program: Path, search_path: str, home: Path) -> Iterator[Path]:
    """The program's own installation, and those that its links and its `#!` line lead to.

    A link is mounted as the file that it leads to, which may then not find its package.
    """
    for _ in range(_MOST_HOPS):
        yield from _around(program, home)
        if program.is_symlink():
            program = Path(os.path.normpath(program.parent.resolve() / program.readlink()))
        elif found := shutil.which(_interpreter(program), path=search_path):
            program = Path(found).absolute()
        else:
            return


def _around(program: Path, home: Path) -> list[Path]:
    if packages := [folder for folder in program.parents if folder.name == "node_modules"]:
        return [packages[-1]]
    prefix = program.parent.parent
    # The folders of the account itself hold much more than this program.
    is_own = prefix not in (home, home / ".local", *home.parents)
    if program.parent.name == "bin" and is_own and (prefix / "lib").is_dir():
        return [prefix / name for name in _IN_PREFIX]
    return [program]


def _interpreter(program: Path) -> str:
    try:
        with program.open("rb") as file:
            found = _SHEBANG.match(file.readline(512))
    except OSError:
        return ""
    return os.fsdecode(found[1]) if found else ""
