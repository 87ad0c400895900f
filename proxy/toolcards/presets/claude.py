"""Claude Code, through its ACP adapter."""

from toolcards.jsontext import Json
from toolcards.presets.preset import Launch, Preset, Situation


def _launch(situation: Situation) -> Launch:
    env: dict[str, str] = {}
    if model := situation.model:
        env |= {"ANTHROPIC_BASE_URL": model.origin, "ANTHROPIC_API_KEY": model.token}
        if model.models:
            env["ANTHROPIC_MODEL"] = model.models[0]
    if not situation.ask_before_commands:
        # By default a second model decides what may run.
        return Launch(env=env, mode="default")
    # A project's settings can allow any tool, and its hooks run unasked. Leaving them out would
    # drop its CLAUDE.md too, so the project is also named as a further folder.
    options: Json = {"settingSources": ["user"], "additionalDirectories": [situation.cwd]}
    env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
    if not situation.ask_before_edits:
        # Not the mode acceptEdits, which also runs commands such as rm unasked.
        options["allowedTools"] = [f"Edit(/{situation.cwd}/**)"]
    return Launch(env=env, session_meta={"claudeCode": {"options": options}}, mode="default")


PRESET = Preset(
    name="claude",
    command=("claude-agent-acp",),
    package="@agentclientprotocol/claude-agent-acp",
    launch=_launch,
    variables=("ANTHROPIC_*", "CLAUDE_CODE_*", "DISABLE_*", "MAX_THINKING_TOKENS"),
    settings=tuple(
        f".claude/{name}" for name in ("settings.json", "CLAUDE.md", "agents", "commands", "skills")
    ),
    logins=(".claude/.credentials.json",),
    model_apis=("anthropic",),
)
