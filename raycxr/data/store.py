"""A store holds a source's images, decoded once, as Parquet shards beside an index."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import Field

from raycxr.data.pixels import EARLIER, Pixels, RowReader, as_compressed, find_shard
from raycxr.data.shards import (
    DESCRIPTOR,
    SHARDS,
    Encoding,
    ShardName,
    pixel_column,
    read_rows,
    read_shard,
)
from raycxr.errors import InputError
from raycxr.imaging.copies import describe_picture
from raycxr.imaging.decode import PIXEL_RULE
from raycxr.settings import Settings
from raycxr.sources.boxes import no_boxes
from raycxr.sources.columns import IMAGE, with_all_columns
from raycxr.storage import DamagedFileError, Location, in_threads

__all__ = ["Manifest", "Pixels", "Store", "as_compressed", "is_store"]

STORE_FORMAT = 2
MANIFEST, INDEX, REJECTED = "manifest.json", "index.parquet", "rejected.parquet"
BOXES = "boxes.parquet"  # only where the source has boxes
PLAN = "ingest.json"  # written first, so it marks an unfinished store too
SHORTER_SIDE = "shorter_side"  # a column of the index: in pixels, before resizing
DESCRIBED_SIZE = 512  # the largest that is worth reading for a picture's descriptor
_MEND = "ingest the store's source into it again"


class Manifest(Settings):
    format_version: int = STORE_FORMAT
    pixel_rule: int = PIXEL_RULE
    sizes: list[int]
    pca_components: int | None
    layout: str
    source_fingerprint: str
    fingerprint: str  # of the index, and so of labels and pixels alike
    shard_rows: list[int]
    left_out: dict[str, int]  # by reason; rejected.parquet names them
    notes: dict[str, int]
    # Format 1 has none of these.
    shard_revisions: list[int] = Field(default_factory=list)
    listing_fingerprint: str = ""  # while it holds, no file of the source need be opened
    source_names: list[str] = Field(default_factory=list)
    unused: dict[str, list[str]] = Field(default_factory=dict)

    def has(self, encoding: Encoding) -> bool:
        """Whether these are the store's sizes and PCA components, under any pixel rule."""
        return (self.sizes, self.pca_components) == (encoding.sizes, encoding.pca_components)

    def shard_names(self) -> list[ShardName]:
        revisions = self.shard_revisions or [0] * len(self.shard_rows)
        return [ShardName(*it) for it in enumerate(revisions)]


def is_store(folder: Location) -> bool:
    """Whether an ingest made this folder. It may be unfinished or damaged."""
    pairs = ((MANIFEST, INDEX), (PLAN, SHARDS))
    return any(all((folder / name).exists() for name in pair) for pair in pairs)


class Store:
    def __init__(self, folder: Location, version: str = "") -> None:
        """Open the current version or, if the store keeps it, the one with that fingerprint."""
        earlier = folder / EARLIER / version
        self.folder = folder
        self.known_descriptors: dict[ShardName, np.ndarray] = {}  # of the shards just written
        self.tables = earlier if version and (earlier / MANIFEST).exists() else folder
        file = self.tables / MANIFEST
        if not file.exists():
            raise DamagedFileError(f"{file} is missing, so the store is unfinished; {_MEND}.")
        fields = file.read_json(_MEND)
        try:
            if fields["format_version"] > STORE_FORMAT or fields["pixel_rule"] > PIXEL_RULE:
                raise InputError(f"The store {folder} is from a newer raycxr; upgrade to open it.")
            self.manifest = Manifest(**fields)
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFileError.of(file, _MEND) from error

    @classmethod
    def if_finished(cls, folder: Location) -> Store | None:
        """Return the store in `folder`, unless its manifest or index is missing or damaged."""
        with suppress(DamagedFileError):
            store = cls(folder)
            return store if len(store.index) else None
        return None

    @cached_property
    def index(self) -> pd.DataFrame:
        """One row for each image. A row's number is its place in the shards."""
        index = self._table(INDEX)
        if len(index) != sum(self.manifest.shard_rows):
            raise DamagedFileError.of(self.tables / INDEX, _MEND)
        return with_all_columns(index)

    def boxes(self) -> pd.DataFrame:
        return self._table(BOXES) if (self.tables / BOXES).exists() else no_boxes()

    def rejected(self) -> pd.DataFrame:
        return self._table(REJECTED)

    def _table(self, name: str) -> pd.DataFrame:
        try:
            return (self.tables / name).read_frame(_MEND)
        except FileNotFoundError:
            raise DamagedFileError(f"{self.tables / name} is missing; {_MEND}.") from None

    @property
    def source_fingerprint(self) -> str:
        return self.manifest.source_fingerprint

    @property
    def unused(self) -> dict[str, list[str]]:
        return self.manifest.unused

    def damaged_shards(self) -> dict[ShardName, DamagedFileError]:
        """Read every shard's footer, which is the part that is written last."""

        def damage(name: ShardName) -> DamagedFileError | None:
            try:
                return read_shard(find_shard(self.folder, name), lambda file: None)
            except DamagedFileError as error:
                return error

        names = self.manifest.shard_names()
        return {name: it for name, it in zip(names, in_threads(damage, names), strict=True) if it}

    def check_offers(self, sizes: Sequence[int], pca_components: int | None) -> None:
        stored = self.manifest
        if not set(sizes) <= set(stored.sizes):
            raise InputError(
                f"The store {self.folder} has the sizes {stored.sizes}, not {list(sizes)}; give "
                "the source instead, or ingest it again with those sizes."
            )
        if stored.pca_components not in (None, pca_components):
            raise InputError(
                f"The store {self.folder} keeps only {stored.pca_components} PCA components; use "
                f"--set pca_components={stored.pca_components}, or give the source instead."
            )

    def pixels(self, size: int, pca_components: int | None) -> Pixels:
        self.check_offers([size], pca_components)
        stored = self.manifest
        return Pixels(
            self.folder,
            tuple(stored.shard_rows),
            size,
            stored.pca_components is not None,
            pca_components,
            stored.fingerprint,
            tuple(stored.shard_revisions),
        )

    def pictures(
        self,
        images: Sequence[str],
        size: int = 256,
        reader_of: Callable[[Pixels], RowReader] = lambda it: it.read,
    ) -> list[np.ndarray]:
        """Return these images at the stored size nearest to `size`."""
        nearest = min(self.manifest.sizes, key=lambda stored: abs(stored - size))
        rows = pd.Index(self.index[IMAGE]).get_indexer(pd.Index(images))
        return list(reader_of(self.pixels(nearest, self.manifest.pca_components))(rows))

    def original_sides(self) -> np.ndarray | None:
        """Return each image's shorter side before resizing. Format 1 did not keep it."""
        return self.index[SHORTER_SIDE].to_numpy() if SHORTER_SIDE in self.index else None

    def descriptors(self) -> np.ndarray:
        """Return a row for each image, by which `imaging.copies` finds the same picture."""
        return self._descriptors

    @cached_property
    def _descriptors(self) -> np.ndarray:
        stored = self.manifest
        size = max((it for it in stored.sizes if it <= DESCRIBED_SIZE), default=min(stored.sizes))
        pixels = self.pixels(size, stored.pca_components)

        names = stored.shard_names()

        def of_shard(number: int) -> np.ndarray:
            if names[number] in self.known_descriptors:
                return self.known_descriptors[names[number]]
            shard, rows = pixels.shard(number), np.arange(stored.shard_rows[number])
            if stored.format_version > 1:
                return read_rows(shard, DESCRIPTOR, rows)
            squares = map(pixels.unpack, read_rows(shard, pixel_column(size), rows))
            return np.stack([describe_picture(it) for it in squares])

        numbers = [number for number, rows in enumerate(stored.shard_rows) if rows]
        return np.concatenate(list(in_threads(of_shard, numbers)))
