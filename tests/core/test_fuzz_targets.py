import random

import pytest

from fuzz.targets import TARGETS
from toolcards.protocols import sse


def run_on_noise(name):
    noise = random.Random(name)
    for _ in range(300):
        TARGETS[name](noise.randbytes(noise.randrange(60)))


@pytest.mark.parametrize("name", TARGETS)
def test_a_fuzz_target_holds_on_seeded_noise(name):
    run_on_noise(name)


@pytest.mark.parametrize(
    "lapse",
    [
        pytest.param(lambda decoder: decoder._line.clear(), id="half a line"),
        pytest.param(lambda decoder: decoder._data.clear(), id="half a frame"),
        pytest.param(lambda decoder: setattr(decoder, "_after_cr", False), id="half a CRLF"),
    ],
)
def test_the_noise_catches_a_decoder_that_forgets_between_reads(monkeypatch, lapse):
    class Forgetful(sse.Decoder):
        def feed(self, data):
            lapse(self)
            return super().feed(data)

    monkeypatch.setattr(sse, "Decoder", Forgetful)
    with pytest.raises(AssertionError):
        run_on_noise("sse")
