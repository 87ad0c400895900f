"""A run's events on their way to all who read them."""

from collections.abc import Callable, Mapping

from toolcards.model.events import End, Event, TextDelta


class Subscriber:
    """Reads a run as it goes. As it stands, it takes everything and never holds the run up."""

    def follows(self, turn_id: str) -> None:
        """The events will be of this turn."""

    def accepted(self, headers: Mapping[str, str]) -> None:
        """The backend has taken the turn. `headers` are those that a client should get."""

    def send(self, events: list[Event]) -> bool:
        """False means that `drain` must come before any more."""
        return True

    def send_text(self, event: TextDelta) -> bool:
        """The same for plain text, which nearly every chunk is."""
        return self.send([event])

    async def drain(self) -> None:
        """Wait until it can take more."""

    async def flush(self, *, hurried: bool) -> None:
        """Encode whatever events are still delayed. This never waits for a client to read."""

    def shown(self, choice: int, text: str) -> str | None:
        """What its user got for a choice whose text is `text`. None if it has no user."""
        return None

    def tick(self, now: float) -> None:
        """Called a few times per heartbeat."""

    async def finish(self, end: End, *, reached: bool, cards: int) -> None:
        """The reply is stored. `reached` is false only if the backend never saw the request."""


class RunLog:
    """Subscribers are called at once. One that joins late reads the rest from the recording."""

    __slots__ = ("append_text", "subscribers")

    def __init__(self) -> None:
        self.subscribers: tuple[Subscriber, ...] = ()
        self.append_text: Callable[[TextDelta], bool] = _to_all(())

    def append(self, events: list[Event]) -> bool:
        """False means that `drain` must come before any more."""
        is_ready = True
        for subscriber in self.subscribers:
            is_ready &= subscriber.send(events)
        return is_ready

    def subscribe(self, subscriber: Subscriber) -> None:
        self._set(*self.subscribers, subscriber)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._set(*(one for one in self.subscribers if one is not subscriber))

    def shown(self, choice: int, text: str) -> str | None:
        texts = (one.shown(choice, text) for one in self.subscribers)
        return next((one for one in texts if one is not None), None)

    def _set(self, *subscribers: Subscriber) -> None:
        self.subscribers = subscribers
        self.append_text = (
            subscribers[0].send_text if len(subscribers) == 1 else _to_all(subscribers)
        )


def _to_all(subscribers: tuple[Subscriber, ...]) -> Callable[[TextDelta], bool]:
    return lambda event: sum(one.send_text(event) for one in subscribers) == len(subscribers)
