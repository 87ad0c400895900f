"""Where an agent's workspaces are, and what they must not show."""

from pathlib import Path

from toolcards.config.model import Config, ConfigError
from toolcards.protocols.upstream import Upstream
from toolcards.store.database import is_postgres, sqlite_path
from toolcards.workspaces.programs import WorkspaceError, run
from toolcards.workspaces.project import Project
from toolcards.workspaces.sandbox import check_sandbox


def workspaces_folder(config: Config) -> Path:
    if config.workspaces:
        return Path(config.workspaces).expanduser().resolve()
    return _store_file(config).with_name("workspaces")


def project_of(upstream: Upstream, config: Config) -> Project:
    cwd, store = Path(upstream.cwd).resolve(), _store_file(config)
    hidden = (*(cwd / path for path in upstream.exclude), sqlite_path("").parent)
    repository = cwd / ".git"
    return Project(
        cwd=cwd,
        workspaces=workspaces_folder(config),
        in_place=upstream.in_place,
        sandbox=upstream.sandbox,
        include=upstream.include,
        exclude=tuple(path.resolve() for path in hidden),
        store=store,
        most_bytes=config.limits.workspace_bytes,
        repository=repository if repository.exists() and not repository.is_symlink() else None,
    )


def check_agents(config: Config) -> None:
    """Raises ConfigError if an agent of the config cannot have workspaces."""
    for upstream in (upstream for upstream in config.upstreams if upstream.command):
        project = project_of(upstream, config)
        try:
            run(["git", "--version"])
            if project.sandbox:
                check_sandbox()
        except WorkspaceError as error:
            raise ConfigError(str(error)) from None
        if project.in_place and not project.sandbox:
            continue
        if Path.home().resolve().is_relative_to(project.cwd):
            raise ConfigError(
                f"The folder of the agent {upstream.name}, {project.cwd}, holds the account's "
                "own files. Give it a project's folder with --cwd."
            )
        if project.in_place and project.store.is_relative_to(project.cwd):
            raise ConfigError(
                f"The store is in {project.cwd}, where the agent {upstream.name} works in place. "
                "Keep it elsewhere with --store."
            )


def _store_file(config: Config) -> Path:
    return sqlite_path("" if is_postgres(config.store) else config.store).resolve()
