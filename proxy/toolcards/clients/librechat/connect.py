"""The settings that connect LibreChat to the proxy, merged into an admin's own or into none."""

from typing import Any, NamedTuple

from toolcards.clients.librechat import installation, yamlfile
from toolcards.clients.librechat.calls import SERVER
from toolcards.clients.librechat.installation import model_of
from toolcards.jsontext import Json, member, objects

_VERSION = "1.3.12"
_CALL_MILLISECONDS = 24 * 60 * 60 * 1000
_CONTEXT_TOKENS = 1_000_000
_NO_KEY = "none"

_HEADING = """\
# Use this as librechat.yaml and restart LibreChat. If you have one, pass it as --merge FILE.
# When merging by hand, add the proxy's URL to mcpSettings.allowedDomains if you have that list.
"""


class Proxy(NamedTuple):
    # Its address, as LibreChat reaches it.
    root: str
    models: list[str]
    # The variable of LibreChat's environment that holds the key to send, if one is needed.
    key_variable: str | None


def settings_text(proxy: Proxy, *, only: bool) -> str:
    note = f"# Set {proxy.key_variable} in LibreChat's .env to the key that it should send.\n"
    heading = _HEADING + (note if proxy.key_variable else "")
    return f"{heading}{yamlfile.dump(_merged({}, proxy, only))}\n"


def merged_text(file: yamlfile.YamlFile, proxy: Proxy, *, only: bool) -> str:
    return yamlfile.rewritten(file, _merged(file.values, proxy, only))


def _merged(original: Json, proxy: Proxy, only: bool) -> Json:
    """Addresses and models are replaced. Any other setting is added only where it is missing."""
    installation.check_shape(original)
    values: Json = yamlfile.copied(original)
    values.setdefault("version", _VERSION)
    found = installation.find_endpoint(values, proxy.root)
    server = installation.relay_name(values, proxy.root, installation.root_of(found or {}))
    if missing := installation.missing_allowance(values, proxy.root):
        _child(_child(values, "mcpSettings", dict), missing[0], list).append(missing[1])
    _set_relay(_child(_child(values, "mcpServers", dict), server, dict), proxy)
    endpoint = found or {"name": installation.ENDPOINT}
    if not found:
        _child(_child(values, "endpoints", dict), "custom", list).append(endpoint)
    _set_endpoint(endpoint, proxy)
    own = [spec for spec in installation.specs_of(values, endpoint) if _is_generated(spec, server)]
    # An admin who has specs has already chosen what the menus show.
    if len(own) == len(installation.all_specs(values)):
        _fill(_child(values, "interface", dict), dict.fromkeys(installation.MENUS, not only))
        _fill(_child(values, "modelSpecs", dict), {"prioritize": only})
    _set_specs(values, own, endpoint, server, proxy.models)
    return values


def _set_relay(relay: Json, proxy: Proxy) -> None:
    relay.update(type="streamable-http", url=f"{proxy.root}{installation.RELAY_PATH}")
    if proxy.key_variable:
        _add_headers(relay, {"Authorization": f"Bearer ${{{proxy.key_variable}}}"})
    # With `startup`, LibreChat gives up on a server that is down when it starts.
    _fill(relay, {"requiresOAuth": False, "startup": False, "chatMenu": False})
    _fill(relay, {"timeout": _CALL_MILLISECONDS})


def _set_endpoint(endpoint: Json, proxy: Proxy) -> None:
    endpoint.setdefault("name", installation.ENDPOINT)
    endpoint["baseURL"] = f"{proxy.root}{installation.CHAT_PATH}"
    if endpoint.get("apiKey") in (None, _NO_KEY):
        endpoint["apiKey"] = f"${{{proxy.key_variable}}}" if proxy.key_variable else _NO_KEY
    models = _child(endpoint, "models", dict)
    models["default"] = proxy.models
    _fill(models, {"fetch": False})
    _fill(endpoint, {"titleConvo": True, "titleModel": "current_model"})
    _add_headers(endpoint, installation.HEADERS)


def _set_specs(
    values: Json, generated: list[Json], endpoint: Json, server: str, models: list[str]
) -> None:
    """Generated specs follow the models, in their order. The admin's own stay where they are."""
    specs = _child(_child(values, "modelSpecs", dict), "list", list)
    place = specs.index(generated[0]) if generated else len(specs)
    specs[:] = [spec for spec in specs if spec not in generated]
    covered = {model_of(spec) for spec in installation.specs_of(values, endpoint)}
    taken = [spec.get("name") for spec in objects(specs)]
    earlier = {model_of(spec): spec for spec in generated}
    specs[place:place] = [
        earlier.get(model) or _spec(model, endpoint["name"], server)
        for model in models
        if model in earlier or not (model in covered or f"{server}-{model}" in taken)
    ]
    for spec in installation.specs_of(values, endpoint):
        if server not in (servers := _child(spec, "mcpServers", list)):
            servers.append(server)
        # LibreChat cuts results, and asks for summaries, to fit what it takes for 32,000 tokens.
        _fill(spec["preset"], {"maxContextTokens": _CONTEXT_TOKENS})


def _spec(model: str, endpoint: str, server: str) -> Json:
    return {
        "name": f"{server}-{model}",
        "label": model,
        # The menu also lists the endpoint's bare models, which have no relay.
        "description": "With tool cards",
        "group": endpoint,
        "mcpServers": [server],
        "preset": {"endpoint": endpoint, "model": model},
    }


def _is_generated(spec: Json, server: str) -> bool:
    return spec.get("name") in [f"{name}-{model_of(spec)}" for name in (server, SERVER)]


def _add_headers(owner: Json, headers: dict[str, str]) -> None:
    present = {str(name).lower() for name in member(owner, "headers")}
    absent = {name: value for name, value in headers.items() if name.lower() not in present}
    _child(owner, "headers", dict).update(absent)


def _child(parent: Json, key: str, kind: type) -> Any:
    if installation.of_kind(parent, key, kind) is None:
        parent[key] = kind()
    return parent[key]


def _fill(section: Json, defaults: Json) -> None:
    section.update({key: value for key, value in defaults.items() if section.get(key) is None})
