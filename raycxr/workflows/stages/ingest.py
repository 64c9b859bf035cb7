"""From DATA to a store: open it, lock the output, and decode what is not yet decoded."""

from collections.abc import Sequence

import pandas as pd

from raycxr.data.format_1 import was_made_from
from raycxr.data.ingest import Ingest
from raycxr.data.joined import Join
from raycxr.data.pixels import find_shard
from raycxr.data.shards import Encoding
from raycxr.data.store import MANIFEST, Store, is_store
from raycxr.data.tasks import targets
from raycxr.data.versions import other_data
from raycxr.errors import InputError
from raycxr.evaluation.subgroups import columns_for
from raycxr.progress import say
from raycxr.recipes.recipe import Recipe
from raycxr.runs.folder import MARKER, RunFolder
from raycxr.runs.workspace import Run, Workspace
from raycxr.sources.catalogue import describe, read_sources
from raycxr.sources.columns import IMAGE, SOURCE
from raycxr.sources.joining import source_names
from raycxr.sources.settings import SourceSettings
from raycxr.storage import DamagedFileError, Location, PathInput

# A source, a store, a DataFrame of paths and labels, or several of these.
type DataInput = PathInput | pd.DataFrame | Sequence[PathInput | pd.DataFrame]
type Part = Location | pd.DataFrame


def ingest(data: DataInput, workspace: Workspace, outputs: Sequence[str] = ()) -> Store:
    """Return the store of `data`. All that can be checked without Ray is checked first.

    `outputs` are those of a finished bundle, of which the data must label at least one.
    """
    parts = parts_of(data)
    title = ", ".join(str(it) if isinstance(it, Location) else "a DataFrame" for it in parts)
    say(f"Reading {title}")
    run = _run_with_results(workspace)
    found = _open(parts, workspace, ask=run is None)  # a run with results has had its answers
    if run:
        found = _as_the_run_began(found, run)
    for line in describe(found.index, found.unused):
        say(line)
    if outputs and targets(found.index, outputs).isna().all(axis=None):
        raise InputError(
            f"{title} has no labels for {', '.join(outputs)}; rename its findings to match, with "
            "--set 'source.rename={OLD: NEW}'."
        )
    columns_for(workspace.recipe.report.by, found.index)
    workspace.claim(found)
    store = _finished(found, workspace)
    names = store.manifest.source_names if found is store else source_names(parts)
    workspace.data_names = names or source_names(parts)
    return store


def parts_of(data: DataInput) -> list[Part]:
    given = data if isinstance(data, Sequence) and not isinstance(data, str) else [data]
    parts = [it if isinstance(it, pd.DataFrame) else Location.of(it) for it in given]
    folders = [str(it) for it in parts if isinstance(it, Location)]
    if not parts:
        raise InputError("No data was given; give a folder of labelled images, or a store.")
    if repeated := [it for it in folders if folders.count(it) > 1]:
        raise InputError(f"{repeated[0]} is given twice; give each source once.")
    return parts


def _open(parts: list[Part], workspace: Workspace, ask: bool) -> Store | Join | Ingest:
    """Open stores, or read the sources' labels so that they can be ingested."""
    recipe, folder, names = workspace.recipe, workspace.store_folder, source_names(parts)
    # A search over the number of components needs the whole pixels.
    components = None if "pca_components" in recipe.search.space else recipe.pca_components
    encoding = Encoding(sorted(recipe.sizes), components)
    is_shared, is_replaceable = folder == workspace.out, isinstance(workspace, Run)
    folders = [it for it in parts if isinstance(it, Location)]
    for given in folders:
        if not given.is_dir():
            raise InputError(f"{given} is no folder; give a folder of labelled images, or a store.")
    store_folders = list(filter(is_store, folders))
    if not store_folders:
        catalogue = read_sources(parts, recipe.source, ask=ask)
        start = workspace.capacity
        return Ingest(catalogue, names, folder, encoding, start, is_shared, is_replaceable)
    if len(store_folders) < len(parts):
        raise InputError(
            f"{store_folders[0]} is a store, and not all of the other data is; give only sources, "
            "or first make a store of each with `raycxr ingest`."
        )
    stores = [_open_store(it, recipe, encoding) for it in store_folders]
    if len(stores) == 1:
        return stores[0]
    if folder in store_folders:
        raise InputError(f"{folder} is both read and written; choose another --out.")
    return Join(dict(zip(names, stores, strict=True)), folder, encoding, is_shared, is_replaceable)


def _open_store(folder: Location, recipe: Recipe, encoding: Encoding) -> Store:
    if recipe.source != SourceSettings():
        raise InputError(
            f"{folder} is a store, whose labels are fixed; leave out --labels and source settings, "
            "or give the source instead."
        )
    store = Store(folder)
    store.check_offers(encoding.sizes, encoding.pca_components)
    return store


def _run_with_results(workspace: Workspace) -> RunFolder | None:
    if isinstance(workspace, Run) and (workspace.out / MARKER).exists():
        return workspace.folder if workspace.folder.has_results() else None
    return None


def _as_the_run_began(found: Store | Join | Ingest, run: RunFolder) -> Store | Join | Ingest:
    """Return the data as the run first read it, where only a store or raycxr has changed since."""
    facts = run.facts()
    if isinstance(found, Store):
        version = Store(found.folder, facts.get("store_fingerprint", ""))
        if version.manifest.fingerprint != found.manifest.fingerprint:
            say(
                f"{found.folder} was updated after this run began. The run goes on with the "
                "earlier version; choose another --out for the new one."
            )
            return version
    elif isinstance(found, Ingest) and found.source_fingerprint != facts.get("source_fingerprint"):
        own = Store.if_finished(run.store)
        if own and own.manifest.format_version == 1 and was_made_from(own, found.catalogue):
            say(f"An earlier raycxr began this run, which goes on with the labels in {own.folder}")
            return own
    return found


def _finished(found: Store | Join | Ingest, workspace: Workspace) -> Store:
    """Check a given store, or bring the workspace's own up to date."""
    if isinstance(found, Store):
        for name, error in found.damaged_shards().items():
            if found.tables != found.folder:  # an ingest mends only the current version
                raise DamagedFileError.of(find_shard(found.folder, name)) from error
            raise error
        workspace.inputs.append(found.tables / MANIFEST)
        return found
    previous = Store.if_finished(found.folder)
    if previous and not found.is_replaceable and not previous.manifest.has(found.encoding):
        raise other_data(found.folder)
    if isinstance(found, Join):
        return found.run(previous)
    run, files = _run_with_results(workspace), found.catalogue.files
    samples = found.index.drop_duplicates(SOURCE) if SOURCE in found.index else found.index[:1]
    workspace.inputs += [files / image for image in samples[IMAGE]]
    store = found.run(previous, run.row_order() if run else None)
    workspace.inputs.clear()  # from here on, workers need only the store
    return store
