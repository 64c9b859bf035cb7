"""One worker's part of an ingest: making a shard, from files or from the rows of other shards."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from raycxr.data.shards import (
    DESCRIPTOR,
    Encoding,
    Outcome,
    ShardName,
    pixel_column,
    read_rows,
    shard_at,
    write_shard,
)
from raycxr.errors import InputError
from raycxr.imaging import pca
from raycxr.imaging.copies import DESCRIBED_SIDE, describe_picture
from raycxr.imaging.decode import ImageError, decode, read_file
from raycxr.imaging.resize import resize
from raycxr.sources.files import ImageFiles
from raycxr.storage import Location


class Decoded(NamedTuple):
    """An image that was decoded before, and where its pixels are."""

    outcome: Outcome
    shard: ShardName
    row: int


@dataclass(frozen=True)
class ShardJob:
    name: ShardName
    stamps: dict[str, str]  # of each image, in the order of the rows
    decoded: dict[str, Decoded] = field(default_factory=dict)
    pixel_hashes: Mapping[str, str] | None = None  # what they must be, if the shard is a lost one

    @property
    def to_decode(self) -> int:
        return len(self.stamps) - len(self.decoded)


class Written(NamedTuple):
    """What the driver needs of a new shard, so that it need not fetch any of it."""

    outcomes: list[Outcome]
    descriptors: np.ndarray


def content_hash(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def make_shard(store: Location, files: ImageFiles, encoding: Encoding, job: ShardJob) -> Written:
    shard = shard_at(store, *job.name)
    columns = encoding.empty_columns(len(job.stamps))
    outcomes: list[Outcome] = []
    to_copy: dict[ShardName, dict[int, int]] = defaultdict(dict)  # from each new row to its old one
    row = 0
    for image, stamp in job.stamps.items():
        if before := job.decoded.get(image):
            outcome = replace(before.outcome, image=image, stamp=stamp)
            if not outcome.problem:
                to_copy[before.shard][row] = before.row
        else:
            outcome, values = _decode(files / image, Outcome(image, stamp), encoding)
            for name, value in values.items():
                columns[name][row] = value.ravel()
        if job.pixel_hashes and job.pixel_hashes[image] != outcome.pixel_hash:
            raise InputError(
                f"{shard} is empty or damaged, and {files / image} no longer gives the same "
                "pixels; restore one of the two, or choose another --out."
            )
        outcomes.append(outcome)
        row += not outcome.problem
    for old, rows in to_copy.items():
        old_rows = np.array([*rows.values()])
        for name, column in columns.items():
            column[list(rows)] = read_rows(shard_at(store, *old), name, old_rows)
    write_shard(shard, [it.image for it in outcomes if not it.problem], columns, encoding, outcomes)
    return Written(outcomes, columns[DESCRIPTOR][:row])


def _decode(
    file: Location, outcome: Outcome, encoding: Encoding
) -> tuple[Outcome, dict[str, np.ndarray]]:
    """Return the completed outcome, and the image's value in each column."""
    try:
        data = read_file(file)
        outcome = replace(outcome, file_hash=content_hash(data))
        radiograph = decode(data)
    except ImageError as error:
        return replace(outcome, problem=str(error), is_expected=error.is_expected), {}
    pixels, components = np.ascontiguousarray(radiograph.pixels), encoding.pca_components
    squares = resize(pixels, [*encoding.sizes, DESCRIBED_SIDE])
    values = {
        pixel_column(size): pca.compress(squares[size], components) if components else squares[size]
        for size in encoding.sizes
    }
    outcome = replace(
        outcome,
        pixel_hash=content_hash(pixels.data),
        shorter_side=min(pixels.shape),
        tags=radiograph.tags,
    )
    return outcome, {**values, DESCRIPTOR: describe_picture(squares[DESCRIBED_SIDE])}
