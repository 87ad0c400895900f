"""The pipeline without sockets."""

from itertools import count

from tests.support import wire
from toolcards import markup
from toolcards.clients.registry import VIEWS
from toolcards.model.cards import ID_PREFIX
from toolcards.model.limits import Limits
from toolcards.protocols.encoder import Setting
from toolcards.protocols.registry import READERS
from toolcards.runs.pipeline import Pipeline


def pipeline(view="cards", api="openai", dialects=tuple(markup.DIALECTS), **limits):
    envelope, numbers = dict(wire.ENVELOPE), count()
    writer = VIEWS[view].writer(VIEWS[view].sample_request(), Setting(envelope, api, {}))
    reader = READERS[api](envelope, markup.grammar(dialects))
    return Pipeline(reader, writer, Limits(**limits), lambda: f"{ID_PREFIX}{next(numbers):024}")


def run(steps, **options):
    """What a client gets for these reads. A str is a text delta, and bytes stay as they are."""
    line = pipeline(**options)
    out = [line.feed(wire.text(step) if isinstance(step, str) else step) for step in steps]
    return wire.Stream(b"".join([*out, line.finish(), line.closing]))


def scan(deltas, **options):
    return run([wire.ROLE, *deltas, wire.STOP, wire.DONE], **options)
