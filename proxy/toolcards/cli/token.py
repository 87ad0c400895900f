"""`toolcards token`, and telling the admin how to sign in."""

import logging
import os
import sys
from urllib.parse import quote

from toolcards.cli import options
from toolcards.config.keys import Keys, read_admin_token
from toolcards.config.model import Config
from toolcards.process.admin_token import token_file, with_admin_token

# Any other flag of `serve` may be given too, and has no bearing on the token.
ANY_FLAGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def token(store: options.Store = None, config: options.ConfigFile = None) -> None:
    """Print the admin token, which opens the viewer. Give it the settings that serve has."""
    settings = options.settings(config, store=store)
    print(with_admin_token(settings, Keys(admin=read_admin_token(settings, os.environ))).admin)


def offer_sign_in(address: str, config: Config, keys: Keys) -> None:
    """The link goes past the log, and only to a person. A browser sends no fragment to a server."""
    # What a container's first process writes is logged, even if it has a terminal.
    if sys.stdout.isatty() and os.getpid() != 1:
        print(f"Open the viewer: {address}/#token={quote(keys.admin, safe='')}", flush=True)
    elif not read_admin_token(config, os.environ):
        logging.getLogger("toolcards").info(
            "The viewer's token is in %s, and `toolcards token` prints it.", token_file(config)
        )
