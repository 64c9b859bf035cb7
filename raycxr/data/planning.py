"""Which images go into which shard, and which of them need no decoding."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from raycxr.data.decoding import Decoded, ShardJob, content_hash
from raycxr.data.shards import (
    GROUP_ROWS,
    SHARD_ROWS,
    Encoding,
    Outcome,
    ShardName,
    read_outcomes,
    shard_at,
    shards_in,
)
from raycxr.imaging.decode import ImageError, read_file
from raycxr.progress import counting
from raycxr.sources.catalogue import Catalogue
from raycxr.sources.columns import IMAGE, SOURCE
from raycxr.sources.files import ImageFiles
from raycxr.storage import DamagedFileError, Location, in_threads

FEWEST_SHARDS = 16  # more would leave cores idle, since Ray takes 0.1 s to hand out each
_HASH_BYTES = 8


def paths_in_source(rows: pd.DataFrame) -> dict[str, str]:
    """Return each image's id without its source's name, which a second source would add."""
    images = rows[IMAGE].tolist()
    return {it: it.partition("/")[2] if SOURCE in rows else it for it in images}


def deal(paths: Mapping[str, str], row_order: Sequence[str] = ()) -> list[list[str]]:
    """Return the images of each shard, in `row_order` if there is one.

    Tables are sorted by patient and streaming shuffles little more than whole row groups, so the
    order must be random. It is that of the paths' hashes, and each shard takes a range of them.
    So added images are spread among the others, and change only the shards that they fall into.
    """
    wanted = max(len(paths) / SHARD_ROWS, min(FEWEST_SHARDS, len(paths) / GROUP_ROWS), 1)
    bits = math.ceil(math.log2(wanted))
    shards: list[list[str]] = [[] for _ in range(2**bits)]
    for place, image in sorted((_hash(path), image) for image, path in paths.items()):
        shards[place >> (8 * _HASH_BYTES - bits)].append(image)
    ordered = set(row_order)
    if [it for shard in shards for it in shard if it in ordered] == list(row_order):
        return [shard for shard in shards if shard]
    images = [it for it in row_order if it in paths] + [it for it in paths if it not in ordered]
    return [images[start : start + SHARD_ROWS] for start in range(0, len(images), SHARD_ROWS)]


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=_HASH_BYTES).digest(), "big")


def stamps_of(catalogue: Catalogue) -> dict[str, str]:
    """Digest each file's place, size and time. Another folder's file may have the same name."""
    stamps, files = catalogue.stamps, catalogue.files
    images = catalogue.rows[IMAGE].tolist()
    return {it: f"{_hash(f'{files / it} {tuple(stamps[it])}'):x}" for it in images}


@dataclass(frozen=True)
class Stock:
    """The whole shards in a store's folder, whether or not their ingest came to its end."""

    outcomes: dict[ShardName, list[Outcome]]

    @classmethod
    def of(cls, folder: Location, encoding: Encoding) -> Stock:
        def read(name: ShardName) -> list[Outcome]:
            with suppress(DamagedFileError):
                return read_outcomes(shard_at(folder, *name), encoding)
            return []

        names = shards_in(folder)
        return cls(dict(zip(names, in_threads(read, names), strict=True)))

    def images(self) -> set[str]:
        return {it.image for outcomes in self.outcomes.values() for it in outcomes}

    def unchanged(
        self, paths: Mapping[str, str], stamps: Mapping[str, str], files: ImageFiles
    ) -> dict[str, Decoded]:
        """Return the images whose files were decoded before. Only a new stamp costs a read."""
        known: dict[str, list[Decoded]] = defaultdict(list)
        for name, outcomes in self.outcomes.items():
            row = 0
            for outcome in outcomes:
                known[outcome.image].append(Decoded(outcome, name, row))
                row += not outcome.problem
        found, in_doubt = {}, {}
        for image, path in paths.items():
            before = known.get(image) or known.get(path, [])
            same = [it for it in before if it.outcome.stamp == stamps[image]]
            if same and same[0].outcome.file_hash:
                found[image] = same[0]
            elif before:
                in_doubt[image] = before
        if in_doubt:
            hashes = in_threads(lambda image: _file_hash(files / image), in_doubt)
            with counting("Compared files with the store", len(in_doubt)) as advance:
                for (image, before), file_hash in zip(in_doubt.items(), hashes, strict=True):
                    if same := [it for it in before if it.outcome.file_hash == file_hash]:
                        found[image] = same[0]
                    advance(1)
        return found

    def plan(
        self,
        shards: Sequence[Sequence[str]],
        stamps: Mapping[str, str],
        unchanged: Mapping[str, Decoded],
        new_name: Callable[[int], ShardName],
    ) -> tuple[list[ShardName], list[ShardJob]]:
        """Return every shard's name, and a job for each one that is not in stock."""
        in_stock = {(name.number, *map(_content, it)): name for name, it in self.outcomes.items()}
        names, jobs = [], []
        for number, images in enumerate(shards):
            decoded = {it: unchanged[it] for it in images if it in unchanged}
            contents = [(image, it.outcome.file_hash) for image, it in decoded.items()]
            name = in_stock.get((number, *contents)) if len(decoded) == len(images) else None
            if name is None:
                name = new_name(number)
                jobs.append(ShardJob(name, {it: stamps[it] for it in images}, decoded))
            names.append(name)
        return names, jobs


def _content(outcome: Outcome) -> tuple[str, str]:
    return outcome.image, outcome.file_hash


def _file_hash(file: Location) -> str:
    try:
        return content_hash(read_file(file))
    except ImageError:
        return ""
