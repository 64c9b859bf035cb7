"""A shard is one Parquet file of pixels, with one fixed-size column for each image size."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from raycxr.imaging import pca
from raycxr.imaging.copies import DESCRIPTOR_BYTES
from raycxr.imaging.decode import PIXEL_RULE, Tags
from raycxr.sources.columns import IMAGE
from raycxr.storage import DamagedFileError, Location, StorageError

GROUP_ROWS = 64
SHARD_ROWS = 4 * GROUP_ROWS  # at most, on average
SHARDS = "shards"
DESCRIPTOR = "descriptor"  # the column by which copies of a picture are found; not in format 1
INGEST_AGAIN = "delete it and ingest the store's source again, which redoes only what is missing"
_FOOTER = "raycxr.decoded"
_NAME = re.compile(r"(\d{6})(?:\.(\d+))?\.parquet")


@dataclass(frozen=True)
class Encoding:
    """All that decides an image's stored bytes, other than its file."""

    sizes: list[int]
    pca_components: int | None
    pixel_rule: int = PIXEL_RULE

    def empty_columns(self, rows: int) -> dict[str, np.ndarray]:
        """Return room for that many images in each of a shard's binary columns."""
        components = self.pca_components
        widths = {
            pixel_column(size): pca.packed_length(size, components) if components else size * size
            for size in self.sizes
        }
        widths[DESCRIPTOR] = DESCRIPTOR_BYTES
        return {name: np.empty((rows, width), np.uint8) for name, width in widths.items()}


@dataclass(frozen=True)
class Outcome:
    """What became of one file. It has a row in the shard unless it has a `problem`."""

    image: str
    stamp: str = ""  # of the file's path, size and time of writing
    file_hash: str = ""  # of its bytes; empty if it could not be opened
    pixel_hash: str = ""
    shorter_side: int = 0  # in pixels, before resizing
    tags: Tags = Tags()  # noqa: RUF009 - frozen
    problem: str = ""
    is_expected: bool = False

    @property
    def is_fault(self) -> bool:
        return bool(self.problem) and not self.is_expected


class ShardName(NamedTuple):
    """A shard is never changed. An update writes another revision, under another name."""

    number: int
    revision: int = 0

    def __str__(self) -> str:
        return f"{self.number:06d}{f'.{self.revision}' if self.revision else ''}.parquet"


def shard_at(store: Location, number: int, revision: int = 0) -> Location:
    return store / SHARDS / str(ShardName(number, revision))


def shards_in(store: Location) -> list[ShardName]:
    matches = filter(None, map(_NAME.fullmatch, (store / SHARDS).files()))
    return [ShardName(int(it[1]), int(it[2] or 0)) for it in matches]


def pixel_column(size: int) -> str:
    return f"pixels_{size}"


def to_column(rows: np.ndarray) -> pa.Array:
    """View each of `rows` as one fixed-size binary value."""
    kind = pa.binary(int(np.prod(rows.shape[1:])))
    return pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])


def from_column(column: pa.ChunkedArray) -> list[np.ndarray]:
    """View a fixed-size binary column as one flat array a row, without copying."""
    width = column.type.byte_width
    return [
        row
        for chunk in column.chunks
        if len(chunk)
        for row in np.frombuffer(
            chunk.buffers()[1], np.uint8, len(chunk) * width, chunk.offset * width
        ).reshape(-1, width)
    ]


def write_shard(
    shard: Location,
    images: Sequence[str],
    columns: Mapping[str, np.ndarray],
    encoding: Encoding,
    outcomes: Sequence[Outcome] = (),
) -> None:
    """Write a row for each image. The outcomes go in the footer, so one write finishes it."""
    binary = {name: to_column(rows[: len(images)]) for name, rows in columns.items()}
    table = pa.table({IMAGE: pa.array(images, pa.string()), **binary})
    footer = {
        "encoding": asdict(encoding),
        "outcomes": [asdict(it, dict_factory=_stated) for it in outcomes],
    }
    # Compression saves a sixth at best, and would be paid for at every read.
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}

    def write(sink: pa.NativeFile) -> None:
        with parquet.ParquetWriter(sink, table.schema, **plain) as writer:
            writer.write_table(table, row_group_size=GROUP_ROWS)
            writer.add_key_value_metadata({_FOOTER: json.dumps(footer, separators=(",", ":"))})

    shard.write(write)


def _stated(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Leave out empty fields, since every reader of a shard fetches its footer."""
    return {name: value for name, value in fields if value not in (None, "", {})}


def read_shard[Result](shard: Location, reader: Callable[[parquet.ParquetFile], Result]) -> Result:
    try:
        return shard.read(lambda stream: reader(parquet.ParquetFile(stream)))
    except FileNotFoundError as error:
        raise DamagedFileError(
            f"{shard} is missing; check that this machine can see it, or else ingest the store's "
            "source again, which redoes only what is missing."
        ) from error
    except (OSError, ValueError, IndexError) as error:
        if isinstance(error, OSError) and error.errno:  # Parquet's own errors have none
            raise StorageError.of("read", shard, error) from error
        raise DamagedFileError.of(shard, INGEST_AGAIN) from error


def read_outcomes(shard: Location, encoding: Encoding) -> list[Outcome]:
    """Return what became of a shard's files, or nothing if they were decoded in another way."""
    metadata = read_shard(shard, lambda file: file.metadata.metadata) or {}
    footer = json.loads(metadata.get(_FOOTER.encode(), "{}"))
    if footer.get("encoding") != asdict(encoding):
        return []
    return [Outcome(**{**it, "tags": Tags(**it.get("tags", {}))}) for it in footer["outcomes"]]


def read_rows(shard: Location, column: str, rows: np.ndarray) -> np.ndarray:
    """Return these rows of a binary column. Only their row groups are read."""

    def read(file: parquet.ParquetFile) -> np.ndarray:
        width = file.schema_arrow.field(column).type.byte_width
        values = np.empty((len(rows), width), np.uint8)
        groups = rows // GROUP_ROWS
        for group in np.unique(groups):
            stored = from_column(file.read_row_group(group, [column], use_threads=False)[0])
            for position in np.flatnonzero(groups == group):
                values[position] = stored[rows[position] % GROUP_ROWS]
        return values

    return read_shard(shard, read)
