"""`toolcards connect`."""

import os

import typer

from toolcards.cli.connection import KEY_VARIABLE, ProxyUrl, proxy_url, upstream_models
from toolcards.cli.options import (
    Api,
    ConfigFile,
    Host,
    Port,
    Upstream,
    settings,
    settings_with_upstream,
)
from toolcards.clients.librechat import connect as connect_librechat
from toolcards.clients.openwebui import connect as connect_openwebui
from toolcards.config.keys import read_keys

app = typer.Typer(no_args_is_help=True, help="Print the settings that connect a chat client.")


@app.command()
def librechat(
    upstream: Upstream = None,
    api: Api = None,
    url: ProxyUrl = None,
    host: Host = None,
    port: Port = None,
    config: ConfigFile = None,
) -> None:
    """Print a librechat.yaml with a model spec for each of the upstream's models."""
    given = settings_with_upstream(config, upstream=upstream, api=api, host=host, port=port)
    root = proxy_url(given, url)
    keyed = read_keys(given, os.environ).clients or os.environ.get(KEY_VARIABLE)
    models = upstream_models(given)
    first = given.default_model if given.default_model in models else models[0]
    text = connect_librechat.settings_text(root, models, first, KEY_VARIABLE if keyed else None)
    print(text, end="")


@app.command()
def openwebui(
    url: ProxyUrl = None, host: Host = None, port: Port = None, config: ConfigFile = None
) -> None:
    """Print the connection settings for Open WebUI."""
    root = proxy_url(settings(config, host=host, port=port), url)
    print(connect_openwebui.settings_text(root, KEY_VARIABLE))
