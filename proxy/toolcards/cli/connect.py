"""`toolcards connect`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from toolcards.cli.connection import KEY_VARIABLE, ProxyUrl, proxy_url, upstream_models
from toolcards.cli.options import (
    Agent,
    Api,
    ConfigFile,
    Host,
    Port,
    Upstream,
    settings,
    settings_with_upstream,
)
from toolcards.clients.openwebui import connect as connect_openwebui
from toolcards.config.keys import read_keys

app = typer.Typer(no_args_is_help=True, help="Print the settings that connect a chat client.")

_Merge = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Print this librechat.yaml, with the settings merged in."),
]
_Only = Annotated[
    bool, typer.Option("--only", help="Offer the proxy's models only, and start each chat on one.")
]


@app.command()
def librechat(
    upstream: Upstream = None,
    agent: Agent = None,
    api: Api = None,
    url: ProxyUrl = None,
    host: Host = None,
    port: Port = None,
    config: ConfigFile = None,
    merge: _Merge = None,
    only: _Only = False,
) -> None:
    """Print a librechat.yaml. It has a model spec for each of the upstream's models."""
    from toolcards.clients.librechat import connect, installation, yamlfile  # slow to import

    given = settings_with_upstream(
        config, upstream=upstream, agent=agent, api=api, host=host, port=port
    )
    file = yamlfile.read(merge) if merge else None
    root = proxy_url(given, url)
    if file and not (url or host or port):
        root = installation.root_of(installation.find_endpoint(file.values, root) or {}) or root
    keyed = (
        read_keys(given, os.environ, serving=False).clients
        or os.environ.get(KEY_VARIABLE)
        or any(one.command for one in given.upstreams)
    )
    # LibreChat starts a chat on the first spec, where it starts on one at all.
    models = sorted(dict.fromkeys(upstream_models(given)), key=lambda m: m != given.default_model)
    proxy = connect.Proxy(root, models, KEY_VARIABLE if keyed else None)
    if file:
        text = connect.merged_text(file, proxy, only=only)
    else:
        text = connect.settings_text(proxy, only=only)
    # LibreChat reads UTF-8, whatever the terminal's encoding is.
    typer.echo(text.encode(), nl=False)


@app.command()
def openwebui(
    url: ProxyUrl = None, host: Host = None, port: Port = None, config: ConfigFile = None
) -> None:
    """Print the connection settings for Open WebUI."""
    root = proxy_url(settings(config, host=host, port=port), url)
    print(connect_openwebui.settings_text(root, KEY_VARIABLE))
