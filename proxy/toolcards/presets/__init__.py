"""The coding agents that the proxy knows, with one module for each."""

import re
from collections.abc import Sequence

from toolcards.presets import claude, codex, gemini, kimi, opencode, qwen
from toolcards.presets.preset import Launch, Preset, Situation

_MODULES = opencode, claude, codex, gemini, qwen, kimi
PRESETS: dict[str, Preset] = {module.PRESET.name: module.PRESET for module in _MODULES}


def _launch_unknown(situation: Situation) -> Launch:
    """It may read the variables of its model's SDK."""
    if not (model := situation.model):
        return Launch()
    if model.api == "anthropic":
        return Launch(env={"ANTHROPIC_BASE_URL": model.origin, "ANTHROPIC_API_KEY": model.token})
    return Launch(env={"OPENAI_BASE_URL": f"{model.origin}/v1", "OPENAI_API_KEY": model.token})


UNKNOWN = Preset(
    name="",
    command=(),
    package="",
    launch=_launch_unknown,
    model_apis=("openai", "responses", "anthropic"),
)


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
