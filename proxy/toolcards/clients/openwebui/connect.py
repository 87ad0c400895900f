"""`toolcards connect openwebui`."""

import json
import shlex

from toolcards.cli.connection import KEY_VARIABLE, ProxyUrl, proxy_url
from toolcards.cli.options import ConfigFile, Host, Port, settings
from toolcards.clients.openwebui.view import TASK_HEADER

# Open WebUI fills in the placeholders. ENABLE_FORWARD_USER_INFO_HEADERS would send the two ids too,
# but with each user's name and email address, and to every connection.
_HEADERS = {
    "X-OpenWebUI-Chat-Id": "{{CHAT_ID}}",
    "X-OpenWebUI-User-Id": "{{USER_ID}}",
    TASK_HEADER: "{{TASK}}",
}

_SETTINGS = """\
# In a running Open WebUI, add an OpenAI API connection under Admin Settings > Connections:
#
#   URL       {base}
#   API Key   a client key of the proxy if it has any, or else the backend's own key
#   Headers   {headers}
#
# Headers is under Advanced. Leave API Type at Chat Completions.
#
# A new installation can take the same from its environment, with that key in {key}.
# Once Open WebUI has saved its settings, it no longer reads these.
OPENAI_API_BASE_URL={quoted_base}
OPENAI_API_KEY="${{{key}}}"
OPENAI_API_CONFIGS={configs}"""


def openwebui(
    url: ProxyUrl = None, host: Host = None, port: Port = None, config: ConfigFile = None
) -> None:
    """Print the connection settings for Open WebUI."""
    base = f"{proxy_url(settings(config, host=host, port=port), url)}/openwebui/v1"
    text = _SETTINGS.format(
        base=base,
        quoted_base=shlex.quote(base),
        key=KEY_VARIABLE,
        headers=json.dumps(_HEADERS),
        configs=shlex.quote(json.dumps({"0": {"headers": _HEADERS}})),
    )
    print(text)
