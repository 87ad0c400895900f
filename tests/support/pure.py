"""A reply without sockets: from the upstream's bytes to the client's."""

import json
from itertools import count

from tests.support import wire
from toolcards import markup
from toolcards.clients.registry import VIEWS
from toolcards.history.rebuild import Rebuild
from toolcards.model.cards import ID_PREFIX
from toolcards.model.events import End
from toolcards.model.limits import Limits
from toolcards.model.request import Incoming
from toolcards.model.session import Session
from toolcards.protocols.decoder import DecoderOptions, Expected
from toolcards.protocols.encoder import EncoderOptions
from toolcards.protocols.registry import APIS
from toolcards.protocols.upstream import Upstream
from toolcards.runs.pipeline import Pipeline


class Line:
    """A decoder, the pipeline and an encoder. The last frames are kept in `closing`."""

    def __init__(self, decoder, pipeline, encoder):
        self.decoder, self.pipeline, self.encoder = decoder, pipeline, encoder
        self.choices = pipeline.choices
        self.end, self.closing = None, b""

    def feed(self, data):
        return self._encode(self.decoder.feed(data))

    def finish(self):
        return self._encode(self.decoder.finish())

    def _encode(self, decoded):
        events = self.pipeline.feed(decoded)
        end = events.pop() if events and isinstance(events[-1], End) else None
        out = b"".join(map(self.encoder.encode, events))
        if end:
            self.end, self.closing = end, self.encoder.encode(end)
        return out


def pipeline(
    view="cards",
    api="openai",
    dialects=tuple(markup.DIALECTS),
    stream=True,
    expected=None,
    **limits,
):
    grammar, limits, numbers = markup.grammar(dialects), Limits(**limits), count()
    options = EncoderOptions("1", 1, "m", stream, api, {})
    return Line(
        APIS[api].decoder(DecoderOptions(grammar, limits.frame_bytes, expected or Expected())),
        Pipeline(grammar, limits, lambda: f"{ID_PREFIX}{next(numbers):024}"),
        VIEWS[view].encoder(VIEWS[view].sample_request(), options),
    )


def _feed(line, steps):
    out = [line.feed(wire.text(step) if isinstance(step, str) else step) for step in steps]
    return b"".join([*out, line.finish(), line.closing])


def run(steps, **options):
    """What a client gets for these reads. A str is a text delta, and bytes stay as they are."""
    return wire.Stream(_feed(pipeline(**options), steps))


def document(steps, **options):
    """The same for a client that does not stream."""
    line = pipeline(stream=False, **options)
    _feed(line, steps)
    return line.encoder.document()


def scan(deltas, **options):
    return run([wire.ROLE, *deltas, wire.STOP, wire.DONE], **options)


def outgoing(body, view="cards", session=None, **upstream):
    """What an upstream is sent for this body, with an empty store."""
    incoming = Incoming(body, json.dumps(body).encode(), {}, {"model": "m"})
    request, upstream = VIEWS[view].load_request(incoming), Upstream(url="", **upstream)
    api = APIS[upstream.api]
    rebuild = Rebuild(request, api.rules(upstream), "tenant")
    history = rebuild.finish(rebuild.locate([]), Limits())
    return api.dump_request(request, history, upstream, session or Session())
