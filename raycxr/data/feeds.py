"""How batches reach the training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


class Batch(NamedTuple):
    positions: np.ndarray  # which of the feed's examples these are
    inputs: np.ndarray  # uint8 images, or cached features


@dataclass(frozen=True)
class Worker:
    rank: int = 0
    count: int = 1

    def share(self, positions: np.ndarray) -> np.ndarray:
        return np.array_split(positions, self.count)[self.rank]

    def lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Return how long this worker's share of each of these lengths is."""
        return lengths // self.count + (self.rank < lengths % self.count)


class Feed(Protocol):
    def shuffled(
        self, copies: np.ndarray, lengths: np.ndarray, rng: np.random.Generator, worker: Worker
    ) -> Iterator[Batch]:
        """Yield this worker's part of batches so long, with example i `copies[i]` times in all."""

    def in_order(self, positions: np.ndarray, batch_size: int) -> Iterator[Batch]:
        """Yield exactly these examples."""


def cut(positions: np.ndarray, length: int) -> list[np.ndarray]:
    return [positions[start : start + length] for start in range(0, len(positions), length)]


def divide(positions: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    return np.split(positions, lengths.cumsum()[:-1])


def batch_lengths(total: int, batch_size: int) -> np.ndarray:
    """Fill every batch but the last two, which share the rest so that neither is tiny."""
    full = max(0, -(-total // batch_size) - 2)
    rest = total - full * batch_size
    return np.array([batch_size] * full + ([rest] if rest <= batch_size else _halves(rest)))


def _halves(count: int) -> list[int]:
    return [count - count // 2, count // 2]


@dataclass(frozen=True)
class MemoryFeed:
    """Examples at hand. The global batches are the same for any number of workers."""

    examples: Sequence[np.ndarray] | np.ndarray

    def shuffled(
        self, copies: np.ndarray, lengths: np.ndarray, rng: np.random.Generator, worker: Worker
    ) -> Iterator[Batch]:
        order = rng.permutation(np.repeat(np.arange(len(copies)), copies))
        return (self._gather(worker.share(batch)) for batch in divide(order, lengths))

    def in_order(self, positions: np.ndarray, batch_size: int) -> Iterator[Batch]:
        return map(self._gather, cut(positions, batch_size))

    def _gather(self, positions: np.ndarray) -> Batch:
        return Batch(positions, np.stack([self.examples[position] for position in positions]))
