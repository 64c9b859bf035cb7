"""Making new shards and tables a store's current version, in steps that may stop anywhere."""

import hashlib
from collections.abc import Callable, Mapping
from itertools import count

import pandas as pd

from raycxr.data.pixels import EARLIER
from raycxr.data.shards import ShardName, shard_at, shards_in
from raycxr.data.store import (
    BOXES,
    INDEX,
    MANIFEST,
    PLAN,
    REJECTED,
    STORE_FORMAT,
    Manifest,
    Store,
    is_store,
)
from raycxr.errors import InputError
from raycxr.progress import say
from raycxr.storage import DamagedFileError, Location, check_is_ours, fingerprint, in_threads


def table_fingerprint(table: pd.DataFrame) -> str:
    cells = pd.util.hash_pandas_object(table, index=False).to_numpy()
    return fingerprint([list(table.columns), hashlib.sha256(cells.tobytes()).hexdigest()])


def begin(folder: Location) -> None:
    """Mark a new or empty folder as a store, or clear away what a killed ingest left."""
    if not is_store(folder):
        check_is_ours(folder, PLAN)
    folder.remove_partial_files()
    try:
        (folder / PLAN).read_json()
    except FileNotFoundError, DamagedFileError:
        (folder / PLAN).write_json({"format_version": STORE_FORMAT})


def other_data(folder: Location) -> InputError:
    return InputError(f"{folder} is a store of other data or sizes; choose another --out.")


def shard_namer(folder: Location, previous: Store | None) -> Callable[[int], ShardName]:
    """Return a function that gives a shard's number a name that no version of the store uses."""
    taken = {*shards_in(folder), *shards_in(folder / EARLIER)}
    taken |= set(previous.manifest.shard_names() if previous else ())
    return lambda number: next(
        name for revision in count() if (name := ShardName(number, revision)) not in taken
    )


def publish(
    folder: Location,
    manifest: Manifest,
    tables: Mapping[str, pd.DataFrame],
    previous: Store | None,
    is_shared: bool,
) -> Store:
    """Write the tables and then the manifest. The shards are written already."""
    if previous is None or previous.manifest.fingerprint != manifest.fingerprint:
        if previous and is_shared:
            _keep(previous)
        (folder / MANIFEST).remove()  # it must never stand beside another version's index
    for name in (REJECTED, BOXES, INDEX):
        if name != BOXES or len(tables[name]):
            (folder / name).write_frame(tables[name])
        else:
            (folder / name).remove()
    (folder / MANIFEST).write_json(manifest.model_dump())
    store = Store(folder)
    retire_shards(store)
    return store


def _keep(store: Store) -> None:
    """Runs find their version by its fingerprint, and need its rows in their old order."""
    kept = store.folder / EARLIER / store.manifest.fingerprint
    for name in (REJECTED, BOXES, INDEX, MANIFEST):
        if (store.folder / name).exists():
            (kept / name).write_bytes((store.folder / name).read_bytes())
    say(
        f"Runs that began before this update go on with the version in {kept.parent}; delete that "
        "folder once you no longer need them."
    )


def retire_shards(store: Store) -> None:
    """Leave only the current version's files in `shards/`."""
    folder, earlier = store.folder, store.folder / EARLIER
    others = set(shards_in(folder)) - set(store.manifest.shard_names())
    if others and earlier.exists():
        list(in_threads(lambda it: shard_at(folder, *it).move_to(shard_at(earlier, *it)), others))
    else:
        list(in_threads(lambda it: shard_at(folder, *it).remove(), others))
