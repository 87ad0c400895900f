"""The settings that connect Open WebUI to the proxy."""

import json
import shlex

from toolcards.clients.openwebui.tasks import TASK_HEADER

# Open WebUI fills in the placeholders. ENABLE_FORWARD_USER_INFO_HEADERS would send the two ids too,
# but with each user's email address, and to every connection.
_HEADERS = {
    "X-OpenWebUI-Chat-Id": "{{CHAT_ID}}",
    "X-OpenWebUI-User-Id": "{{USER_ID}}",
    "X-OpenWebUI-User-Name": "{{USER_NAME}}",
    "X-Message-Id": "{{MESSAGE_ID}}",
    "X-Parent-Message-Id": "{{USER_MESSAGE_PARENT_ID}}",
    TASK_HEADER: "{{TASK}}",
}

_MINIMUM = "0.11.4"

_SETTINGS = """\
# These settings need Open WebUI {minimum} or later. In older ones, cards are lost or doubled, so
# use the URL {legacy} there. Before 0.9.6, also leave Headers
# empty, and set ENABLE_FORWARD_USER_INFO_HEADERS=true to tell the proxy the chat and the user.
#
# In a running Open WebUI, add an OpenAI API connection under Admin Settings > Connections:
#
#   URL       {base}
#   API Key   a client key of the proxy if it has any, or else the backend's own key
#   Headers   {headers}
#
# Headers is under Advanced. Leave API Type at Chat Completions.
#
# For a team:
#
#   - Only the admin sees a model at first. Make each one public, or give it to a group, under Admin
#     Settings > Models. BYPASS_MODEL_ACCESS_CONTROL=true gives everyone all models.
#   - To have users signed, set ENABLE_FORWARD_USER_INFO_HEADERS=true, and give
#     FORWARD_USER_INFO_HEADER_JWT_SECRET the value of the proxy's TOOLCARDS_USER_JWT_SECRET.
#   - For a coding agent to get attached files whole, set ENABLE_API_KEYS=true. Give the proxy an
#     admin's API key in TOOLCARDS_OPENWEBUI_KEY, and the address in TOOLCARDS_OPENWEBUI_URL.
#
# A new installation can take the connection from its environment, with that key in {key}.
# Once Open WebUI has saved its settings, it no longer reads these.
OPENAI_API_BASE_URL={quoted_base}
OPENAI_API_KEY="${{{key}}}"
OPENAI_API_CONFIGS={configs}"""


def settings_text(root: str, key_variable: str) -> str:
    base = f"{root}/openwebui/v1"
    return _SETTINGS.format(
        minimum=_MINIMUM,
        base=base,
        legacy=f"{root}/openwebui-legacy/v1",
        quoted_base=shlex.quote(base),
        key=key_variable,
        headers=json.dumps(_HEADERS),
        configs=shlex.quote(json.dumps({"0": {"headers": _HEADERS}})),
    )
