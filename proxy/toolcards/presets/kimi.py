"""Kimi Code.

It takes no permissions from a project. In a git repository it edits without asking, and no setting
changes that.
"""

from toolcards.presets.preset import Launch, Preset, Situation


def _launch(situation: Situation) -> Launch:
    # It would download an update into the home of each session.
    env = {"KIMI_CODE_NO_AUTO_UPDATE": "1"}
    if model := situation.model:
        env |= {
            "KIMI_MODEL_PROVIDER_TYPE": model.api,
            "KIMI_MODEL_BASE_URL": f"{model.origin}/v1" if model.api == "openai" else model.origin,
            "KIMI_MODEL_API_KEY": model.token,
        }
        if model.models:
            env["KIMI_MODEL_NAME"] = model.models[0]
    return Launch(env=env, mode="default")


PRESET = Preset(
    name="kimi",
    command=("kimi", "acp"),
    package="@moonshot-ai/kimi-code",
    launch=_launch,
    variables=("KIMI_MODEL_*", "KIMI_DISABLE_*", "KIMI_WEB_*", "KIMI_API_KEY", "KIMI_BASE_URL"),
    settings=tuple(
        f".kimi-code/{name}" for name in ("config.toml", "AGENTS.md", "mcp.json", "skills")
    ),
    logins=(".kimi-code/credentials/kimi-code.json",),
    model_apis=("openai", "anthropic"),
)
