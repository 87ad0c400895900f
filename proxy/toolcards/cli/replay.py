"""`toolcards replay`."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from toolcards import markup
from toolcards.cli import options
from toolcards.cli.terminal import print_table, printable
from toolcards.clients.registry import VIEWS
from toolcards.config.explain import suggest
from toolcards.config.files import decode
from toolcards.config.model import Config, ConfigError
from toolcards.jsontext import dumps, load_object
from toolcards.markup.dialect import Grammar
from toolcards.model.events import End, Event, TextDelta
from toolcards.protocols.decoder import DecoderOptions
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.registry import APIS
from toolcards.runs.pipeline import Pipeline
from toolcards.runs.recording import mint_card_id

_STREAM = re.compile(rb"\s*(?:(?:event|id|retry|):[^\r\n]*[\r\n]+)*data: ?[{\[]")


def replay(
    file: Annotated[
        Path,
        Argument(metavar="FILE", hidden=True),
    ],
    view: Annotated[
        str | None, Option(metavar="NAME", help=f"Print a view's stream: {', '.join(VIEWS)}.")
    ] = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Print the cards as JSON Lines.")] = False,
    config: options.ConfigFile = None,
) -> None:
    """Print the text and cards of a saved reply.

    FILE is an SSE stream, a JSON reply or plain text. - is stdin.
    """
    settings = options.settings(config)
    if view is not None and view not in VIEWS:
        raise ConfigError(f"--view cannot be {view!r}. {suggest(view, VIEWS)}")
    dialects = settings.upstreams[0].dialects if settings.upstreams else tuple(markup.DIALECTS)
    grammar = markup.grammar(dialects)
    api, decoded = _decode(_read(file), grammar, settings)
    pipeline = Pipeline(grammar, settings.limits, mint_card_id)
    events = pipeline.feed(decoded)
    ledgers = [choice.ledger for choice in pipeline.choices.values()]
    cards = [card.public(settings.tools) for ledger in ledgers for card in ledger.cards]
    if view:
        replaying = EncoderOptions("replay", 0, "replay", True, api, settings.tools)
        encoder = VIEWS[view].encoder(VIEWS[view].sample_request(), replaying)
        sys.stdout.buffer.writelines(map(encoder.encode, events))
    elif jsonl:
        sys.stdout.buffer.writelines(dumps(card) + b"\n" for card in cards)
    else:
        print(*(printable(ledger.text) for ledger in ledgers), sep="\n\n", end="\n\n")
        if cards:
            print_table(cards, "index", "anchor")
        else:
            print("No tool calls.")
    if not api:
        print("toolcards: no known protocol, so the file was read as plain text.", file=sys.stderr)
    for choice in pipeline.choices.values():
        for dialect in choice.scanner.malformed:
            print(f"toolcards: malformed {dialect} markup stayed text.", file=sys.stderr)
    if isinstance(end := events[-1], End) and end.failure:
        print(f"toolcards: {printable(end.failure.message)}", file=sys.stderr)
        raise Exit(1)


def _read(file: Path) -> str:
    try:
        return decode(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes(), file)
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None


def _decode(text: str, grammar: Grammar, config: Config) -> tuple[str, list[Event]]:
    """The name of the reply's protocol, and its events. Plain text has no protocol."""
    data = text.encode()
    is_stream = _STREAM.match(data)
    if is_stream or load_object(data) or load_object(data.lstrip().partition(b"\n")[0]):
        for api in APIS.values():
            if api.recognises(data):
                reading = DecoderOptions(grammar, config.limits.frame_bytes)
                return api.name, api.read_saved(data, reading)
    if is_stream:
        raise ConfigError(f"This stream is in none of the known protocols: {', '.join(APIS)}.")
    return "", [TextDelta(text), End("stop")]
