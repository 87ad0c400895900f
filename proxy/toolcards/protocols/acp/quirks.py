"""What an agent means by its messages, where ACP leaves that open.

An agent is known by the name in its handshake. One that is not listed gets the defaults, which
claim the least.
"""

from typing import NamedTuple


class Quirks(NamedTuple):
    # It gives no exit code, but a command is `failed` unless that code is 0.
    fails_on_exit_code: bool = False
    # It sends no `rawInput`, and the title of a command is its command line.
    title_is_command: bool = False
    # Its usage is that of the turn's last call of the model.
    counts_last_call: bool = False
    # When its model fails, it ends the turn as usual and says nothing.
    hides_model_errors: bool = False
    # It gives a call that it cannot make exactly these arguments, and says that it completed.
    invalid_call_keys: frozenset[str] | None = None


_KNOWN = {
    "@agentclientprotocol/claude-agent-acp": Quirks(fails_on_exit_code=True),
    "gemini-cli": Quirks(title_is_command=True),
    "Kimi Code CLI": Quirks(fails_on_exit_code=True, hides_model_errors=True),
    "OpenCode": Quirks(counts_last_call=True, invalid_call_keys=frozenset({"tool", "error"})),
}


def quirks_of(agent: str) -> Quirks:
    return _KNOWN.get(agent, Quirks())
