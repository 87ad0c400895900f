"""Gemini CLI."""

from toolcards.presets.preset import Launch, Preset, Situation

# The checker keeps these tools inside the project, as in Gemini's own mode autoEdit.
_ALLOW_EDITS = """\
[[rule]]
toolName = ["write_file", "replace"]
decision = "allow"
priority = 10
modes = ["default"]

[[safety_checker]]
toolName = ["write_file", "replace"]
priority = 10
checker = { type = "in-process", name = "allowed-path", required_context = ["environment"] }
"""


def _launch(situation: Situation) -> Launch:
    if not situation.ask_before_commands:
        return Launch(env={"GEMINI_CLI_TRUST_WORKSPACE": "true"})
    # A trusted project's settings can allow any tool, and its hooks run unasked.
    env = {"GEMINI_CLI_TRUST_WORKSPACE": "false"}
    if situation.ask_before_edits:
        return Launch(env=env)
    # --policy would replace the account's own rules.
    arguments = ("--admin-policy", f"{situation.files}/edits.toml")
    return Launch(arguments=arguments, env=env, files={"edits.toml": _ALLOW_EDITS})


PRESET = Preset(
    name="gemini",
    command=("gemini", "--acp"),
    package="@google/gemini-cli",
    launch=_launch,
    variables=("GEMINI_API_KEY", "GEMINI_MODEL", "GOOGLE_*"),
    settings=tuple(
        f".gemini/{name}" for name in ("settings.json", "GEMINI.md", ".env", "policies", "skills")
    ),
    logins=(".gemini/oauth_creds.json", ".gemini/google_accounts.json"),
)
