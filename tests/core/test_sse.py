import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import pure, wire
from tests.support.invariants import check_decoder, decode
from toolcards.protocols import sse

PIECES = [
    b"data:",
    b"data: ",
    b"event: e",
    b":",
    b"x",
    b"\n",
    b"\r",
    b"\r\n",
    b"\xef\xbb\xbf",
    b" ",
]


@pytest.mark.parametrize(
    ("data", "wanted"),
    [
        (b"data: a\n\ndata: b\n\n", [("", b"a"), ("", b"b")]),
        (b"data: a\r\n\r\ndata: b\r\rdata: c\n\r", [("", b"a"), ("", b"b"), ("", b"c")]),
        (b"\xef\xbb\xbfdata: a\n\n", [("", b"a")]),
        (b": hi\n\ndata:a\n: there\nid: 4\nretry: 1\n\n", [("", b"a")]),
        (b"data: a\ndata:  b\ndata\n\n", [("", b"a\n b\n")]),
        (b"event: x\ndata: a\n\ndata: b\n\n", [("x", b"a"), ("", b"b")]),
        (b"event: x\n\ndata: b\n\n", [("", b"b")]),
        ("data: a\u2028b\x0b\x85\n\n".encode(), [("", "a\u2028b\x0b\x85".encode())]),
    ],
)
def test_frames_whole_and_byte_by_byte(data, wanted):
    for reads in ([data], [bytes([byte]) for byte in data]):
        assert [frame[:2] for frame in decode(reads)] == wanted


@given(st.lists(st.sampled_from(PIECES), max_size=30), st.lists(st.integers(0, 200)))
def test_cutting_does_not_matter(pieces, points):
    check_decoder(b"".join(pieces), points)


@pytest.mark.parametrize("reads", [[b"data: " + b"x" * 99], [b"data: xxxxx\n"] * 9, [b"x"] * 51])
def test_a_frame_over_the_limit_is_refused(reads):
    with pytest.raises(sse.FrameTooLargeError):
        decode(reads, limit=50)


def test_utf8_split_between_reads():
    data = wire.ROLE + wire.text("X").replace(b"X", "é🍵".encode()) + wire.STOP + wire.DONE
    assert pure.run([bytes([byte]) for byte in data]).text == "é🍵"


def test_invalid_utf8_is_replaced():
    assert pure.scan([wire.text("aXb").replace(b"X", b"\xff")]).text == "a\ufffdb"


@pytest.mark.parametrize(
    ("deltas", "text"),
    [
        (["a\ud83c", "\udf75b"], "a🍵b"),
        (["\ud83c", "\udf75"], "🍵"),
        (["a\ud83c", "b"], "a\ufffdb"),
        (["\udf75b"], "\ufffdb"),
        (["a\ud83c"], "a\ufffd"),
    ],
)
def test_surrogate_halves(deltas, text):
    assert pure.scan(deltas).text == text


def test_a_joined_pair_counts_once_in_an_anchor():
    assert pure.scan(["\ud83c", "\udf75", wire.done(1, "f()", "\ud83c")]).cards[0]["anchor"] == 1
