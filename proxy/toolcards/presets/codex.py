"""Codex, through its ACP adapter."""

from importlib.resources import files

from toolcards.jsontext import as_text, load_object
from toolcards.presets.preset import Launch, Preset, Situation

_LAUNCHER = "codex_launcher.mjs"


def _launch(situation: Situation) -> Launch:
    env = {"NO_BROWSER": "1"}
    if model := situation.model:
        provider = {"name": "toolcards", "base_url": f"{model.origin}/v1", "env_key": "MODEL_KEY"}
        config = load_object(situation.env.get("CODEX_CONFIG", "").encode()) or {}
        config |= {"model_provider": "toolcards", "model_providers": {"toolcards": provider}}
        if model.models:
            config["model"] = model.models[0]
        env |= {
            "CODEX_CONFIG": as_text(config),
            "MODEL_PROVIDER": "toolcards",
            "MODEL_KEY": model.token,
        }
    if not situation.ask_before_commands:
        # By default a second model decides what may run.
        mode = situation.env.get("INITIAL_AGENT_MODE", "agent-full-access")
        return Launch(env={**env, "INITIAL_AGENT_MODE": mode}, auth_method="api-key")
    paths = (word for word in situation.command if word.startswith("/") and "codex-acp" in word)
    env |= {
        "CODEX_PATH": f"{situation.files}/{_LAUNCHER}",
        "OWN_CODEX_PATH": situation.env.get("CODEX_PATH", ""),
        "CODEX_ADAPTER": next(paths, ""),
        "INITIAL_AGENT_MODE": "read-only",
    }
    launcher = files("toolcards.presets").joinpath(_LAUNCHER).read_text()
    return Launch(env=env, files={_LAUNCHER: launcher}, auth_method="api-key")


PRESET = Preset(
    name="codex",
    command=("codex-acp",),
    package="@agentclientprotocol/codex-acp",
    launch=_launch,
    variables=("CODEX_API_KEY", "CODEX_CONFIG", "CODEX_PATH", "MODEL_PROVIDER", "OPENAI_*"),
    settings=tuple(f".codex/{name}" for name in ("config.toml", "AGENTS.md", "prompts", "rules")),
    logins=(".codex/auth.json",),
    model_apis=("responses",),
)
