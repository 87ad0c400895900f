"""What is remembered of a turn, and the hashes by which it is found again.

The hashes are stored, so how they are computed is part of the store's format.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct, field

from toolcards.jsontext import Json, canonical
from toolcards.model.cards import Card

# That of a turn which began while the store could not be asked.
UNKNOWN_LINEAGE = "unknown"
_LINEAGE_KEPT = 100
_HASHED_AT_ONCE = 256 * 1024
_LONGEST_USER = 256


class KeptBlock(Struct, frozen=True):
    """A block that the upstream wants back, and how much text and how many cards came before it."""

    anchor: int
    cards_before: int
    block: Json
    # The protocol that it is written in.
    api: str


class Showing(Struct, frozen=True):
    """One of the replies in which a client was shown a turn that paused."""

    # A hash of its text, with whatever the proxy added.
    shown: str
    # The part of the turn's own text that it holds, and how many cards the turn had by then.
    start: int
    end: int
    cards: int = 0
    # The ids of the cards that it left open, and of the one that it asked about.
    open: tuple[str, ...] = ()
    asked: str = ""


class Turn(Struct, frozen=True, kw_only=True):
    """A node in a conversation's tree: what the user sent, and all that the backend did for it."""

    id: str
    conversation: str
    prompt: str = ""
    text: str
    # A hash of the first reply's text as the client got it, which tells whether it has been edited.
    shown: str
    fingerprint: str
    # A hash of the calls. Turns that agree in this and in their fingerprint are interchangeable.
    digest: str
    # A hash of all that the upstream had been sent, which its thinking blocks are bound to.
    context: str
    cards: Sequence[Card]
    blocks: Sequence[KeptBlock]
    # Empty unless it has paused for an approval.
    showings: Sequence[Showing] = ()
    # How many stored turns this one stands for, and whether their calls differ.
    alike: int = 1
    varied: bool = False
    place: str = ""
    # The client's own id for its latest reply.
    message_id: str = ""
    # Who gave it, how it stands, and its place in that backend's session.
    upstream: str = ""
    model: str = ""
    state: str = "done"
    session: str = ""
    session_turn: int = 0
    handle: Json = field(default_factory=dict)
    # The replies that came before it. None if they were not recorded.
    lineage: str | None = None
    parent: str | None = None

    def is_from(self, upstream: str, model: str) -> bool:
        """A turn that names no upstream is known by its model."""
        return self.upstream in ("", upstream) and self.model == model


class Wanted(NamedTuple):
    """What a request says of the turns that it shows."""

    tenant: str
    conversation: str
    message_id: str
    card_ids: Collection[str]
    # How often the request has each fingerprint, and the hashes of the text and place of each.
    fingerprints: Mapping[str, int]
    texts: Mapping[str, str]
    places: Mapping[str, str]
    # The places of prompts that have no reply.
    unanswered: Collection[str]


def hash_of(*parts: str) -> str:
    framed = "".join([f"{len(part)}:{part}" for part in parts])
    return sha256(framed.encode(errors="surrogatepass")).hexdigest()[:32]


def tenant_of(keys: Iterable[str], user: str) -> str:
    """Who a reply belongs to. Every key counts, since any may be a placeholder that all share."""
    return hash_of("scope", "\n".join(sorted(set(keys))), user)


def user_of(tenant: str, user_id: str) -> str:
    """Whose usage a reply counts as. A client that names no user is one user for each key."""
    return user_id[:_LONGEST_USER] or f"key:{tenant[:8]}"


def text_hash(text: str) -> str:
    """Clients trim text and join its pieces with line ends, so white space does not count."""
    if len(text) <= _HASHED_AT_ONCE:
        return hash_of("".join(text.split()))
    # The same in pieces, since a list of all its words would take many times its memory.
    starts = range(0, len(text), _HASHED_AT_ONCE)
    pieces = ["".join(text[at : at + _HASHED_AT_ONCE].split()) for at in starts]
    hashed = sha256(b"%d:" % sum(map(len, pieces)))
    for piece in pieces:
        hashed.update(piece.encode(errors="surrogatepass"))
    return hashed.hexdigest()[:32]


def fingerprint(
    tenant: str, prompt: str, shown: str, client_calls: Iterable[tuple[str, str, Json]]
) -> str:
    """`prompt` and `shown` are text hashes. A call is its id, name and input."""
    calls = sorted(canonical(call).decode() for call in client_calls)
    return hash_of(tenant, prompt, shown, *calls)


def place(tenant: str, prompt: str, previous: str) -> str:
    """Finds a turn whatever came of it, by its prompt's hash and the fingerprint before it."""
    return hash_of("place", tenant, prompt, previous)


def digest(cards: Sequence[Card], blocks: Sequence[KeptBlock]) -> str:
    """Empty for a reply that holds nothing but text."""
    if not cards and not blocks:
        return ""
    calls = [
        (card.anchor, card.call, card.state, card.result)
        if card.runner == "backend"
        else card.extra
        for card in cards
    ]
    # This is `hash_of` of `[calls, blocks]` as JSON, in pieces so that other threads can run.
    listed = [piece for call in calls for piece in (b",", canonical(call))][1:]
    pieces = [b"[[", *listed, b"],", canonical([kept.block for kept in blocks]), b"]"]
    hashed = sha256(b"%d:" % sum(map(len, pieces)))
    for piece in pieces:
        hashed.update(piece)
    return hashed.hexdigest()[:32]


def lineage(fingerprints: Sequence[str]) -> str:
    """The latest of a conversation's replies, in short."""
    return " ".join(one[:8] for one in fingerprints[-_LINEAGE_KEPT:])


def descends_from(stored: Turn, earlier: Sequence[str]) -> bool:
    """Whether the replies before this one in a request are those that it was made after.

    Some may have been trimmed, unless that leaves several stored replies that would fit.
    """
    if stored.lineage is None:
        return True
    if stored.alike > 1:
        return lineage(earlier) == stored.lineage
    known = iter(stored.lineage.split())
    return all(one in known for one in lineage(earlier).split())
