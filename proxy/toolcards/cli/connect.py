"""`toolcards connect`."""

import typer

from toolcards.clients.librechat import connect as connect_librechat
from toolcards.clients.openwebui import connect as connect_openwebui

app = typer.Typer(no_args_is_help=True, help="Print the settings that connect a chat client.")
app.command()(connect_librechat.librechat)
app.command()(connect_openwebui.openwebui)
