"""Figures, targets and the Markdown that they are printed as."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

from benchmarks.harness.options import TOOLCARDS

T = TypeVar("T")


class FaultError(Exception):
    """Something was lost, mixed up or would not start, so that no figure can be trusted."""


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def interleaved(subjects: Sequence[T], rounds: int) -> Iterator[T]:
    """Each subject once a round. The order rotates, so that drift falls on all alike."""
    for number in range(rounds):
        first = number % len(subjects)
        yield from (*subjects[first:], *subjects[:first])


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 2}f}"


def spread(values: Iterable[float]) -> str:
    """The median, with the least and the greatest."""
    found = sorted(values)
    ends = f" ({figure(found[0])} to {figure(found[-1])})" if len(found) > 1 else ""
    return figure(median(found)) + ends


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = ("| " + " | ".join(map(str, row)) + " |" for row in (head, ["---"] * len(head), *rows))
    print(f"### {title}\n", *lines, "", sep="\n", flush=True)


@dataclass(frozen=True)
class Target:
    """`must` has to be reached and `push` is the ambition. Less is better unless `at_least`."""

    work: str
    measured: float
    unit: str
    must: float
    push: float | None = None
    at_least: bool = False
    # The proxies that lagged in every round, and so cost more than was measured.
    lagged: Sequence[str] = ()

    def verdict(self, bound: float | None) -> str:
        if bound is None:
            return ""
        met = self.measured >= bound if self.at_least else self.measured <= bound
        by = f" by {abs(self.measured / bound - 1):.1%}" if bound else ""
        word = "met" if met else f"missed{by}"
        if self.lagged:
            # A peer's lag counts against Toolcards, so a target that is met even so is met.
            holds = met and TOOLCARDS not in self.lagged
            word = (
                f"{'met, although' if holds else 'not judged,'} {' and '.join(self.lagged)} lagged"
            )
        return f"{bound:g}{self.unit}: {word}"


@dataclass
class Findings:
    targets: list[Target] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    def print(self) -> None:
        rows = [
            (t.work, figure(t.measured) + t.unit, t.verdict(t.must), t.verdict(t.push))
            for t in self.targets
        ]
        if rows:
            table("Targets", ("Work", "Measured", "Must reach", "Push towards"), rows)
        table("Machine and versions", ("Part", "Version"), self.versions.items())
