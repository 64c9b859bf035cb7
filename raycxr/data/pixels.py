"""Reading a store's images of one size, by row number."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from raycxr.data.shards import GROUP_ROWS, ShardName, pixel_column, read_rows, shard_at
from raycxr.imaging import pca
from raycxr.storage import Location

EARLIER = "earlier"  # the folder with a shared store's versions from before its updates
RowReader = Callable[[np.ndarray], np.ndarray]  # from rows of a store to their images


def find_shard(store: Location, name: ShardName) -> Location:
    """Return a shard's file, which an update may have moved to the earlier versions."""
    current, moved = shard_at(store, *name), shard_at(store / EARLIER, *name)
    return moved if not current.exists() and moved.exists() else current


@dataclass(frozen=True)
class Pixels:
    """It is small enough to send with every task."""

    folder: Location
    shard_rows: tuple[int, ...]
    size: int
    is_packed: bool
    pca_components: int | None
    fingerprint: str = ""
    shard_revisions: tuple[int, ...] = ()

    def shard(self, number: int) -> Location:
        revision = self.shard_revisions[number] if self.shard_revisions else 0
        return find_shard(self.folder, ShardName(number, revision))

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """Name each row's row group, the unit of reading, by its first row."""
        return rows - self._places(rows)[1] % GROUP_ROWS

    def _places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's shard, and its number within that shard."""
        starts = np.cumsum([0, *self.shard_rows])
        shards = np.searchsorted(starts, rows, side="right") - 1
        return shards, rows - starts[shards]

    def stored(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, shard by shard, positions in `rows` and their flat values as they are stored."""
        shards, places = self._places(rows)
        for number in np.unique(shards):
            positions = np.flatnonzero(shards == number)
            shard = self.shard(int(number))
            yield positions, read_rows(shard, pixel_column(self.size), places[positions])

    def read(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), self.size, self.size), np.uint8)
        for positions, values in self.stored(rows):
            for position, value in zip(positions, values, strict=True):
                images[position] = self.unpack(value)
        return images

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        """Turn one flat value of a pixel column into a square image."""
        if self.is_packed and self.pca_components:
            return pca.expand(stored[np.newaxis], self.size, self.pca_components)[0]
        return as_compressed(stored.reshape(self.size, self.size), self.pca_components)


def as_compressed(square: np.ndarray, components: int | None) -> np.ndarray:
    """Return the image as a store with that many PCA components gives it back."""
    if not components:
        return square
    return pca.expand(pca.compress(square, components)[np.newaxis], len(square), components)[0]
