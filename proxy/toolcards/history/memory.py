"""What is remembered of a reply, and the hashes by which it is found again.

The hashes are stored, so how they are computed is part of the store's format.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from msgspec import Struct

from toolcards.jsontext import Json, canonical
from toolcards.model.cards import CLIENT, Card


class KeptBlock(Struct, frozen=True):
    """A block that the upstream wants back, and how much text and how many cards came before it."""

    anchor: int
    cards_before: int
    block: Json


class Remembered(Struct, frozen=True, kw_only=True):
    id: str
    conversation: str
    text: str
    # A hash of the text that the client was shown, which tells whether it has been edited.
    shown: str
    fingerprint: str
    # A hash of the calls. Replies that agree in this and in their fingerprint are interchangeable.
    digest: str
    # A hash of all that the upstream had been sent, which its thinking blocks are bound to.
    context: str
    cards: Sequence[Card]
    blocks: Sequence[KeptBlock]
    # How many stored replies this one stands for, and whether their calls differ.
    alike: int = 1
    varied: bool = False


def hash_of(*parts: str) -> str:
    framed = "".join([f"{len(part)}:{part}" for part in parts])
    return sha256(framed.encode(errors="surrogatepass")).hexdigest()[:32]


def tenant_of(key: str, user: str) -> str:
    """Who a reply belongs to. Nothing is restored from another tenant's replies."""
    return hash_of("scope", key, user)


def text_hash(text: str) -> str:
    """Clients trim text and join its pieces with line ends, so white space does not count."""
    return hash_of("".join(text.split()))


def fingerprint(
    tenant: str, prompt: str, shown: str, client_calls: Iterable[tuple[str, str, Json]]
) -> str:
    """`prompt` and `shown` are text hashes. A call is its id, name and input."""
    calls = sorted(canonical(call).decode() for call in client_calls)
    return hash_of(tenant, prompt, shown, *calls)


def digest(cards: Sequence[Card], blocks: Sequence[KeptBlock]) -> str:
    """Empty for a reply that holds nothing but text."""
    if not cards and not blocks:
        return ""
    calls = [
        (card.anchor, card.call, card.state, card.result) if card.dialect != CLIENT else card.extra
        for card in cards
    ]
    return hash_of(canonical([calls, [kept.block for kept in blocks]]).decode())
