"""The coding agents that the proxy knows, with one module for each."""

import re
from collections.abc import Sequence

from toolcards.presets import claude, codex, gemini, kimi, opencode, qwen
from toolcards.presets.preset import Preset

PRESETS = {one.PRESET.name: one.PRESET for one in (opencode, claude, codex, gemini, qwen, kimi)}


def preset_of(command: Sequence[str]) -> Preset | None:
    """By the first word that is an agent's program or package, so `npx` or `node` may lead."""
    for word in command:
        for preset in PRESETS.values():
            program, package = re.escape(preset.command[0]), re.escape(preset.package)
            if re.search(rf"(^|/)({program}(\.exe|\.js)?$|{package}($|@|/))", word):
                return preset
    return None


def full_command(command: Sequence[str]) -> list[str]:
    """A preset's name stands for its command."""
    named = PRESETS.get(command[0]) if len(command) == 1 else None
    return list(named.command if named else command)
