"""The `toolcards` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from toolcards.cli import cards, changes, connect, demo, doctor, replay, serve, token, usage
from toolcards.config.model import ConfigError
from toolcards.store.database import StoreError

# Rich's help would show each switch as taking a <bool>.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(serve.serve)
app.command(context_settings=token.ANY_FLAGS)(token.token)
app.add_typer(connect.app, name="connect")
app.command()(cards.cards)
app.command()(usage.usage)
app.command()(changes.changes)
app.command()(cards.prune)
app.command()(replay.replay)
app.command()(doctor.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("toolcards"))
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A streaming proxy that turns an agent's tool markup into native, live cards."""


def main() -> None:
    try:
        app(prog_name="toolcards")
    except (ConfigError, StoreError) as error:
        print(f"toolcards: {error}", file=sys.stderr)
        sys.exit(2)
