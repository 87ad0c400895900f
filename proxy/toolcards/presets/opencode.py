"""opencode."""

from toolcards.jsontext import Json, as_text, load_object
from toolcards.presets.preset import Launch, Preset, Situation

_PROVIDERS = {
    "openai": "@ai-sdk/openai-compatible",
    "responses": "@ai-sdk/openai",
    "anthropic": "@ai-sdk/anthropic",
}


def _launch(situation: Situation) -> Launch:
    env: dict[str, str] = {}
    config: Json = {}
    if situation.ask_before_commands:
        # As a pattern, it leaves the account's rules for single commands in force.
        # A sub-agent's request for permission is never forwarded, so its turn would hang.
        rules: Json = {"bash": {"*": "ask"}, "task": "deny"}
        if situation.ask_before_edits:
            rules["edit"] = {"*": "ask"}
        env["OPENCODE_PERMISSION"] = as_text(rules)
        # A project's config can allow any tool, and its plugins run unasked.
        env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        config["instructions"] = [f"{situation.cwd}/AGENTS.md"]  # that would drop this too
    if model := situation.model:
        provider = {
            "npm": _PROVIDERS[model.api],
            "options": {"baseURL": f"{model.origin}/v1", "apiKey": model.token},
            "models": {name: {} for name in model.models},
        }
        config |= {"provider": {"toolcards": provider}, "enabled_providers": ["toolcards"]}
        if model.models:
            config["model"] = f"toolcards/{model.models[0]}"
    given = load_object(situation.env.get("OPENCODE_CONFIG_CONTENT", "").encode()) or {}
    if "instructions" in config and isinstance(given.get("instructions"), list):
        config["instructions"] += given["instructions"]
    return Launch(env={**env, "OPENCODE_CONFIG_CONTENT": as_text(given | config)})


PRESET = Preset(
    name="opencode",
    command=("opencode", "acp"),
    package="opencode-ai",
    launch=_launch,
    variables=("OPENCODE_*", "ANTHROPIC_*", "OPENAI_*", "OPENROUTER_*", "GEMINI_*", "DEEPSEEK_*"),
    # Not the folder itself. It exits if it cannot add a .gitignore there.
    settings=(".config/opencode/*",),
    logins=(".local/share/opencode/auth.json",),
    model_apis=tuple(_PROVIDERS),
)
