"""What in a librechat.yaml would break the cards."""

import re
from collections.abc import Iterator
from typing import Literal

from toolcards.clients.librechat import calls, installation
from toolcards.clients.librechat.installation import model_of
from toolcards.clients.librechat.yamlfile import YamlFile
from toolcards.jsontext import Json, member, string

Problem = tuple[Literal["warn", "FAIL"], str]

_MERGE = "Run: toolcards connect librechat --merge FILE"
_SHORT_MILLISECONDS = 10 * 60 * 1000
_NAMES_SHOWN = 5
_WITHOUT_HEADER = {
    "X-Conversation-Id": "a chat is not one session of the backend",
    "X-Message-Id": "a slow retry can run the backend's tools again",
    "X-User-Id": "the user is taken from the request",
}


def problems(file: YamlFile, models: list[str], *, keyed: bool) -> Iterator[Problem]:
    """`models` are the upstreams', if they are known. `keyed` says that the proxy wants a key."""
    values = file.values
    installation.check_shape(values)
    if file.is_utf_16:
        yield "FAIL", "LibreChat cannot read UTF-16. Save the file as UTF-8."
    if not string(values, "version"):
        yield "FAIL", "LibreChat refuses a file that has no version, such as `version: 1.3.12`."
    endpoint = installation.find_endpoint(values)
    if not endpoint or not (root := installation.root_of(endpoint) or _variable_root(endpoint)):
        yield "FAIL", f"No endpoint's baseURL ends in {installation.CHAT_PATH}. {_MERGE}"
        return
    server = installation.relay_name(values, root)
    yield from _endpoint(endpoint, keyed)
    yield from _relay(values, server, keyed)
    yield from _specs(values, endpoint, server, models)
    yield from _permissions(values)
    yield from _approval(member(member(values, "endpoints"), "agents"), server)


def _variable_root(endpoint: Json) -> str:
    url = string(endpoint, "baseURL")
    return url if re.fullmatch(r"\$\{\w+\}", url) else ""


def _endpoint(endpoint: Json, keyed: bool) -> Iterator[Problem]:
    name = f"The endpoint {endpoint.get('name')}"
    if keyed and endpoint.get("apiKey") in (None, "none"):
        yield "FAIL", f"{name} has no apiKey, and the proxy wants a client key."
    for header, effect in _WITHOUT_HEADER.items():
        if header.lower() not in _header_names(endpoint):
            yield "warn", f"{name} does not send {header}, so {effect}."
    added = member(endpoint, "addParams")
    streams = added.get("stream", added.get("streaming")) is not False
    if added.get("disableStreaming") or not streams:
        yield "FAIL", f"{name} turns streaming off in addParams. Cards need a stream."
    if added.get("useResponsesApi"):
        yield "FAIL", f"{name} sets useResponsesApi. Cards need chat completions."


def _relay(values: Json, server: str, keyed: bool) -> Iterator[Problem]:
    relay, name = member(member(values, "mcpServers"), server), f"mcpServers.{server}"
    url = string(relay, "url")
    if not re.match(r"https?://[^/]|\$\{", url):
        yield "FAIL", f"No MCP server has the proxy's URL, so cards are Markdown. {_MERGE}"
        return
    if "${" in url:
        yield "warn", f"{name}.url holds a variable. See that mcpSettings allows its value."
    elif not url.endswith(installation.RELAY_PATH):
        yield "FAIL", f"{name}.url must end in {installation.RELAY_PATH}."
    elif missing := installation.missing_allowance(values, url):
        text = f"Add {missing[1]} to mcpSettings.{missing[0]}"
        if missing[0] == "allowedDomains":
            yield (
                "FAIL",
                f"{text}, which overrides allowedAddresses. Until then cards are Markdown.",
            )
        else:
            yield "FAIL", f"{text}. LibreChat refuses a private address that is not there."
    if relay.get("type") not in ("streamable-http", "http"):
        yield "FAIL", f"{name}.type must be streamable-http."
    if keyed and not ({"authorization", "x-api-key"} & _header_names(relay) or "apiKey" in relay):
        yield "FAIL", f"{name} sends no Authorization header, and the proxy wants a client key."
    timeout = relay.get("timeout")
    if not isinstance(timeout, int | float) or timeout < _SHORT_MILLISECONDS:
        yield "warn", f"Raise {name}.timeout, in milliseconds. A call that outlasts it fails."
    if relay.get("startup") is not False:
        yield "warn", f"Set {name}.startup to false, or LibreChat gives up if the proxy is down."
    if relay.get("chatMenu") is not False:
        yield "warn", f"Set {name}.chatMenu to false, or the relay's tools reach other endpoints."


def _specs(values: Json, endpoint: Json, server: str, models: list[str]) -> Iterator[Problem]:
    specs = installation.specs_of(values, endpoint)
    if not specs:
        yield "FAIL", f"No model spec is for the proxy, so cards are Markdown. {_MERGE}"
        return
    bare = [s for s in specs if server not in (installation.of_kind(s, "mcpServers", list) or ())]
    if bare:
        yield "FAIL", f"Cards are Markdown in {_names(bare)}. Add {server} to their mcpServers."
    if small := [spec for spec in specs if not spec["preset"].get("maxContextTokens")]:
        yield "warn", f"Results are cut to fit 32,000 tokens in {_names(small)}. {_MERGE}"
    for key in ("disableStreaming", "useResponsesApi"):
        if unfit := [spec for spec in specs if spec["preset"].get(key)]:
            yield "FAIL", f"Cards do not work with {key}, which is set in {_names(unfit)}."
    offered = set(map(model_of, specs))
    if absent := [model for model in models if model not in offered]:
        yield "warn", f"No model spec offers {_few(absent)}. {_MERGE}"
    if models and (stale := [spec for spec in specs if model_of(spec) not in models]):
        yield "warn", f"No upstream lists the model of {_names(stale)}."
    interface = member(values, "interface")
    hidden = [f"interface.{menu}" for menu in installation.MENUS if interface.get(menu) is None]
    if hidden and len(specs) == len(installation.all_specs(values)):
        text = "Model specs hide other endpoints, Agents, parameters and presets."
        yield "warn", f"{text} To show them, set {_few(hidden)} to true."


def _permissions(values: Json) -> Iterator[Problem]:
    capabilities = member(member(values, "endpoints"), "agents").get("capabilities")
    if isinstance(capabilities, list) and "tools" not in capabilities:
        yield "FAIL", "Add tools to endpoints.agents.capabilities. Without it cards are Markdown."
    if member(member(values, "interface"), "mcpServers").get("use") is False:
        yield "FAIL", "interface.mcpServers.use is false, so cards are Markdown."


def _approval(agents: Json, server: str) -> Iterator[Problem]:
    policy, name = member(agents, "toolApproval"), "endpoints.agents.toolApproval"
    if policy.get("enabled") is not True:
        return
    tools = [f"{tool}{calls.DELIMITER}{server}" for tool in calls.USUAL_NAMES]
    decisions = {_decision(policy, tool) for tool in tools}
    if decisions != {"allow"}:
        effect = "denies" if "deny" in decisions else "asks the user about"
        fix = f'Add "*{calls.DELIMITER}{server}" to allow, and let no deny or ask rule match it.'
        yield "FAIL", f"{name} {effect} calls that the backend has already run. {fix}"
    yield "warn", f"While {name} is on, cards get their results only when the reply ends."


def _decision(policy: Json, tool: str) -> str:
    """The rules in the order of LibreChat's engine. Only `*` is special in a pattern."""
    for rule in ("deny", "ask", "allow"):
        for pattern in installation.of_kind(policy, rule, list) or ():
            if re.fullmatch(".*".join(map(re.escape, str(pattern).split("*"))), tool):
                return rule
    return {"bypass": "allow", "dontAsk": "deny"}.get(string(policy, "mode"), "ask")


def _header_names(owner: Json) -> set[str]:
    return {str(name).lower() for name in member(owner, "headers")}


def _names(specs: list[Json]) -> str:
    return _few([str(spec.get("name")) for spec in specs])


def _few(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
