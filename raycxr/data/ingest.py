"""From sources to a store, with Ray Data. No file is decoded twice."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
from ray import cloudpickle

from raycxr.cluster.parallel import map_pieces, plain_errors, tables
from raycxr.data.decoding import ShardJob, Written, make_shard
from raycxr.data.planning import Stock, deal, paths_in_source, stamps_of
from raycxr.data.shards import Encoding, Outcome, ShardName, shard_at
from raycxr.data.store import BOXES, INDEX, REJECTED, SHORTER_SIDE, STORE_FORMAT, Manifest, Store
from raycxr.data.versions import (
    begin,
    other_data,
    publish,
    retire_shards,
    shard_namer,
    table_fingerprint,
)
from raycxr.errors import InputError
from raycxr.imaging.decode import PIXEL_RULE
from raycxr.progress import counting, say, some_of
from raycxr.sources.catalogue import Catalogue, complete_rows
from raycxr.sources.columns import IMAGE, PIXEL_HASH
from raycxr.storage import DamagedFileError, Location, fingerprint

TOLERATED_SHARE = 0.01
MISSING, UNREADABLE, UNSUITABLE = "missing", "unreadable", "no frontal radiograph"


@dataclass(frozen=True)
class Ingest:
    catalogue: Catalogue
    source_names: list[str]
    folder: Location
    encoding: Encoding
    start_cluster: Callable[[], object]  # called only if there is work for it
    is_shared: bool = False  # whether runs elsewhere may depend on the store as it is now
    is_replaceable: bool = False  # whether quite another dataset may take its place

    @property
    def index(self) -> pd.DataFrame:
        """What the labels say, before any image is decoded."""
        return self.catalogue.rows

    @property
    def source_fingerprint(self) -> str:
        return self.catalogue.fingerprint

    @property
    def unused(self) -> dict[str, list[str]]:
        return self.catalogue.unused

    def run(self, previous: Store | None, row_order: Sequence[str] | None = None) -> Store:
        """Bring the folder, which holds the finished store `previous` if any, up to date.

        A run with results gives its `row_order`. Its store may then be mended, but not changed.
        """
        self._check_faults([])
        begin(self.folder)
        if previous and self._is_up_to_date(previous):
            return self._mended(previous)
        paths, stock = paths_in_source(self.index), Stock.of(self.folder, self.encoding)
        unchanged = stock.unchanged(paths, self._stamps, self.catalogue.files)
        changed = stock.images().intersection(paths).difference(unchanged)
        if previous and row_order is not None and changed:
            self._check_none_is_stored(changed, previous)
            return self._mended(previous)
        if previous and not self.is_replaceable and not unchanged:
            self._check_is_same_dataset(previous, paths)
        faults = {image: it.outcome for image, it in unchanged.items() if it.outcome.is_fault}
        self._check_faults(list(faults.values()))
        if unchanged:
            say(f"Reusing {len(unchanged):,} of {len(paths):,} images, which are decoded already")
        shards, new_name = deal(paths, row_order or ()), shard_namer(self.folder, previous)
        names, jobs = stock.plan(shards, self._stamps, unchanged, new_name)
        outcomes, descriptors = dict(stock.outcomes), {}
        for name, written in self._make(jobs):
            outcomes[name], descriptors[name] = written
            faults |= {it.image: it for it in outcomes[name] if it.is_fault}
            self._check_faults(list(faults.values()))
        store = self._finish({name: outcomes[name] for name in names}, previous)
        store.known_descriptors = descriptors
        return store

    @cached_property
    def _stamps(self) -> dict[str, str]:
        return stamps_of(self.catalogue)

    def _listing_fingerprint(self) -> str:
        it = self.catalogue
        return fingerprint([self._stamps, table_fingerprint(it.boxes), it.left_out, it.unused])

    def _is_up_to_date(self, store: Store) -> bool:
        stored = store.manifest
        if stored.source_fingerprint != self.source_fingerprint or not stored.has(self.encoding):
            return False
        if _is_older(stored):
            return True  # its runs depend on pixels that today's rule might not give again
        with suppress(DamagedFileError):
            store.rejected()
            has_boxes = len(store.boxes()) or not len(self._boxes(store.index))
            return bool(has_boxes) and stored.listing_fingerprint == self._listing_fingerprint()
        return False

    def _mended(self, store: Store) -> Store:
        """Make damaged shards again as they were, and finish any clearing up."""
        starts, jobs = np.cumsum([0, *store.manifest.shard_rows]), []
        for name in store.damaged_shards():
            say(f"{shard_at(self.folder, *name)} is missing or damaged, and is made again")
            rows = store.index[starts[name.number] : starts[name.number + 1]]
            hashes = dict(zip(rows[IMAGE], rows[PIXEL_HASH], strict=True))
            jobs.append(ShardJob(name, {it: self._stamps[it] for it in hashes}, {}, hashes))
        list(self._make(jobs))
        retire_shards(store)
        return store

    def _check_none_is_stored(self, changed: set[str], store: Store) -> None:
        if stored := sorted(changed.intersection(store.index[IMAGE])):
            raise InputError(
                f"{self.folder.parent} is a run on other data, since these files have changed: "
                f"{some_of(stored)}; restore them, or choose another --out."
            )

    def _check_is_same_dataset(self, store: Store, paths: Mapping[str, str]) -> None:
        """No file's content is in the store. But an older store knows its files by name only."""
        names = set(paths_in_source(store.index).values())
        if not _is_older(store.manifest) or names.isdisjoint(paths.values()):
            raise other_data(self.folder)

    def _make(self, jobs: Sequence[ShardJob]) -> Iterator[tuple[ShardName, Written]]:
        """Yield each shard as it is finished."""
        if not jobs:
            return
        self.start_cluster()
        make = partial(make_shard, self.folder, self.catalogue.files, self.encoding)
        shared_jobs = [ray.put(job) for job in jobs]

        def work(number: int) -> pa.Table:
            written = cloudpickle.dumps(make(ray.get(shared_jobs[number])))
            return pa.table({"job": [number], "written": [written]})

        total = sum(job.to_decode for job in jobs)
        with plain_errors(), counting("Decoded images", total) as advance:
            for table in tables(map_pieces(work, len(jobs), "ingest")):
                for number, written in zip(*table.to_pydict().values(), strict=True):
                    yield jobs[number].name, cloudpickle.loads(written)
                    advance(jobs[number].to_decode)

    def _check_faults(self, faults: Sequence[Outcome]) -> None:
        missing = self.catalogue.missing
        total = len(self.index) + len(missing)
        if len(missing) + len(faults) > TOLERATED_SHARE * total:
            named = [f"{it.image} ({it.problem.split(';')[0]})" for it in faults]
            named += [f"{name} (no such file)" for name in missing]
            raise InputError(
                f"At least {len(named):,} of {total:,} images are missing or unreadable, which is "
                f"over 1%: {some_of(named)}; restore them, or take their rows out of the table."
            )

    def _finish(self, shards: dict[ShardName, list[Outcome]], previous: Store | None) -> Store:
        catalogue = self.catalogue
        outcomes = [outcome for shard in shards.values() for outcome in shard]
        stored = [it for it in outcomes if not it.problem]
        if not stored:
            raise InputError(f"{catalogue.files} holds no frontal chest radiograph with a label.")
        rows = self.index.set_index(IMAGE).loc[[it.image for it in stored]].reset_index()
        index = complete_rows(rows, [it.tags for it in stored])
        index[PIXEL_HASH] = [it.pixel_hash for it in stored]
        index[SHORTER_SIDE] = [it.shorter_side for it in stored]
        rejected = self._rejected(outcomes)
        for reason, names in rejected.groupby("reason")[IMAGE]:
            say(f"Left out, {reason}: {len(names):,} ({some_of(list(names))})")
        for note, count in catalogue.notes.items():
            say(f"Note, {note}: {count:,}")
        if len(rejected):
            say(f"All that was left out is named in {self.folder / REJECTED}")
        # A file that could not be opened is tried again next time: new rights leave its stamp.
        all_opened = all(it.file_hash for it in outcomes)
        manifest = Manifest(
            sizes=self.encoding.sizes,
            pca_components=self.encoding.pca_components,
            layout=catalogue.layout,
            source_fingerprint=catalogue.fingerprint,
            fingerprint=table_fingerprint(index),
            shard_rows=[sum(not it.problem for it in shard) for shard in shards.values()],
            shard_revisions=[name.revision for name in shards],
            left_out=rejected["reason"].value_counts().to_dict(),
            notes=catalogue.notes,
            listing_fingerprint=self._listing_fingerprint() if all_opened else "",
            source_names=self.source_names,
            unused=catalogue.unused,
        )
        contents = {INDEX: index, REJECTED: rejected, BOXES: self._boxes(index)}
        return publish(self.folder, manifest, contents, previous, self.is_shared)

    def _boxes(self, index: pd.DataFrame) -> pd.DataFrame:
        boxes = self.catalogue.boxes
        return boxes[boxes[IMAGE].isin(index[IMAGE])]

    def _rejected(self, outcomes: list[Outcome]) -> pd.DataFrame:
        rows = [(name, MISSING, "") for name in self.catalogue.missing]
        rows += [(it, why, "") for why, names in self.catalogue.left_out.items() for it in names]
        rows += [
            (it.image, UNSUITABLE if it.is_expected else UNREADABLE, it.problem)
            for it in outcomes
            if it.problem
        ]
        return pd.DataFrame(rows, columns=[IMAGE, "reason", "detail"], dtype="str")


def _is_older(manifest: Manifest) -> bool:
    return (manifest.format_version, manifest.pixel_rule) != (STORE_FORMAT, PIXEL_RULE)
