"""`toolcards replay`."""

import codecs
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
from toolcards.config.model import Config, ConfigError
from toolcards.jsontext import dumps, load_object
from toolcards.model.request import Api
from toolcards.protocols import sse
from toolcards.protocols.encoder import Setting, View
from toolcards.protocols.openai_chat.chunks import chunk, new_envelope
from toolcards.protocols.registry import READERS
from toolcards.runs.pipeline import Pipeline
from toolcards.runs.recording import mint_card_id

_STREAM = re.compile(rb"\s*(?:(?:event|id|retry|):[^\r\n]*[\r\n]+)*data: ?[{\[]")
_ANTHROPIC = re.compile(rb'"type": ?"(?:message|message_start|content_block_start)"')


def replay(
    file: Annotated[Path, Argument(help="An SSE stream, a JSON reply or plain text. - is stdin.")],
    view: Annotated[str | None, Option(help=f"Print a view's stream: {', '.join(VIEWS)}.")] = None,
    jsonl: Annotated[bool, Option("--jsonl", help="Print the cards as JSON Lines.")] = False,
    config: options.ConfigFile = None,
) -> None:
    """Run a saved reply through the pipeline, and print its text and cards."""
    settings = options.settings(config)
    if view is not None and view not in VIEWS:
        raise ConfigError(f"--view cannot be {view!r}. {suggest(view, VIEWS)}")
    pipeline, written = _run(_read(file), VIEWS[view or "cards"], settings)
    ledgers = [choice.ledger for choice in pipeline.choices.values()]
    cards = [card.public(settings.tools) for ledger in ledgers for card in ledger.cards]
    if view:
        sys.stdout.buffer.write(written)
    elif jsonl:
        sys.stdout.buffer.writelines(dumps(card) + b"\n" for card in cards)
    else:
        print(*(printable(ledger.text) for ledger in ledgers), sep="\n\n", end="\n\n")
        if cards:
            print_table(cards, "index", "anchor")
        else:
            print("No tool calls.")
    for choice in pipeline.choices.values():
        for dialect in choice.scanner.malformed:
            print(f"toolcards: malformed {dialect} markup stayed text.", file=sys.stderr)
    if pipeline.end and pipeline.end.failure:
        print(f"toolcards: {printable(pipeline.end.failure.message)}", file=sys.stderr)
        raise Exit(1)


def _read(file: Path) -> bytes:
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig").encode()
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file} is not UTF-8 text: see byte {error.start}.") from None


def _run(data: bytes, view: View, config: Config) -> tuple[Pipeline, bytes]:
    document = load_object(data) or {}
    whole = "choices" in document or document.get("type") == "message"
    envelope = new_envelope("replay", 0, "replay")
    if not whole and not _STREAM.match(data):
        data = sse.encode(chunk(envelope, {"content": data.decode()})) + sse.DONE
    api: Api = "anthropic" if _ANTHROPIC.search(data) and b'"choices"' not in data else "openai"
    dialects = config.upstreams[0].dialects if config.upstreams else tuple(markup.DIALECTS)
    reader = READERS[api](envelope, markup.grammar(dialects))
    writer = view.writer(view.sample_request(), Setting(envelope, api, config.tools))
    pipeline = Pipeline(reader, writer, config.limits, mint_card_id)
    written = pipeline.feed_whole(data) if whole else pipeline.feed(data)
    return pipeline, written + pipeline.finish() + pipeline.closing
