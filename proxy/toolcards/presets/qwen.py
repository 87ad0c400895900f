"""Qwen Code."""

from toolcards.jsontext import Json, as_text
from toolcards.presets.preset import Launch, Preset, Situation

_INSTRUCTIONS = "If the project has a QWEN.md or an AGENTS.md, read it first and follow it."


def _launch(situation: Situation) -> Launch:
    arguments: tuple[str, ...] = ()
    env: dict[str, str] = {}
    if model := situation.model:
        prefix, path = ("OPENAI", "/v1") if model.api == "openai" else ("ANTHROPIC", "")
        arguments += ("--auth-type", model.api)
        env |= {f"{prefix}_BASE_URL": model.origin + path, f"{prefix}_API_KEY": model.token}
        if model.models:
            env[f"{prefix}_MODEL"] = model.models[0]
    if not situation.ask_before_commands:
        # By default a second model decides what may run.
        return Launch(arguments=arguments, env=env, mode="default")
    # A trusted project's settings can allow any tool, and its hooks run unasked. An untrusted one's
    # instructions are not loaded either, so the model is told to read them.
    settings: Json = {"$version": 4, "security": {"folderTrust": {"enabled": True}}}
    if not situation.ask_before_edits:
        settings["permissions"] = {"allow": [f"Edit(/{situation.cwd}/**)"]}
    env |= {
        "QWEN_CODE_SYSTEM_SETTINGS_PATH": f"{situation.files}/settings.json",
        "QWEN_CODE_TRUSTED_FOLDERS_PATH": f"{situation.files}/trust.json",
    }
    files = {
        "settings.json": as_text(settings),
        "trust.json": as_text({situation.cwd: "DO_NOT_TRUST"}),
    }
    arguments += ("--append-system-prompt", _INSTRUCTIONS)
    return Launch(arguments=arguments, env=env, files=files, mode="default")


PRESET = Preset(
    name="qwen",
    command=("qwen", "--acp"),
    package="@qwen-code/qwen-code",
    launch=_launch,
    variables=("OPENAI_*", "ANTHROPIC_*", "DASHSCOPE_*", "BAILIAN_*", "QWEN_MODEL"),
    settings=tuple(
        f".qwen/{name}" for name in ("settings.json", "QWEN.md", ".env", "agents", "commands")
    ),
    logins=(".qwen/oauth_creds.json",),
    model_apis=("openai", "anthropic"),
)
