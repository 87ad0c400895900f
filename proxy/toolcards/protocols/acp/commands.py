"""Slash commands. An agent sees one only if it is the whole prompt."""

from collections.abc import Sequence

from toolcards.display.text import one_line
from toolcards.jsontext import Json, string
from toolcards.markup.markdown import plain

HELP = "help"
_LONGEST_DESCRIPTION = 200
_NONE = "The agent has no commands."


def command_in(said: str, commands: Sequence[Json]) -> str:
    """Its name, or nothing if this is a message."""
    name = said.split(maxsplit=1)[0][1:] if said.startswith("/") else ""
    known = (string(command, "name").partition(" ")[0] for command in commands)
    return name if name == HELP or name in known else ""


def as_message(blocks: Sequence[Json]) -> list[Json]:
    """An agent would take `/etc/hosts is what?` for an unknown command, and say nothing."""
    return [
        {**block, "text": f"Message: {block['text']}"}
        if string(block, "text").lstrip().startswith("/")
        else block
        for block in blocks
    ]


def help_text(commands: Sequence[Json]) -> str:
    lines = [
        f"- **/{plain(one_line(string(one, 'name')))}** "
        f"{plain(one_line(string(one, 'description'), _LONGEST_DESCRIPTION))}"
        for one in commands
        if string(one, "name") != HELP
    ]
    return "\n".join(["The agent has these commands:", "", *lines]) if lines else _NONE


def said_nothing(name: str) -> str:
    return f"The agent ended /{plain(name)} without saying anything."
