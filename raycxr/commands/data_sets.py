"""The commands that work on a data set alone: ingest, inspect and export."""

import numpy as np

from raycxr.data.columns import IMAGE, SPLITS, TEST, TRAIN
from raycxr.data.feeds import cut
from raycxr.data.splits import split
from raycxr.data.store import Store, is_store
from raycxr.data.tasks import task_outputs
from raycxr.errors import InputError
from raycxr.evaluation.inspection import write_inspection
from raycxr.pipeline import RecipeInput
from raycxr.recipe_files import DEFAULT_RECIPE, Overrides, load_recipe
from raycxr.stages.cohort import Cohort
from raycxr.stages.context import Context, open_data
from raycxr.storage import Location, PathInput, claim

INSPECTED_SIZE = 256
EXPORTED_AT_ONCE = 512
EXPORT_KEYS = {"task", "negatives", "sizes", "pca_components", "split"}


def ingest(
    source: PathInput,
    out: PathInput,
    recipe: RecipeInput = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
) -> Store:
    """Decode a source into a store, with the recipe's sizes and encoding."""
    data, folder = Location.of(source), Location.of(out)
    if is_store(data):
        raise InputError(f"{data} is a store already; give it to `raycxr run` as it is.")
    settings = load_recipe(recipe or DEFAULT_RECIPE, overrides)
    found = open_data(data, settings.source, settings.sizes, settings.pca_components, folder)
    with Context(folder, address) as context:
        return context.store(found)


def inspect(
    data: PathInput,
    out: PathInput,
    recipe: RecipeInput = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
) -> Location:
    """Write a page on a data set, split as the recipe would split it, and return the page."""
    given, folder = Location.of(data), Location.of(out)
    settings = load_recipe(recipe or DEFAULT_RECIPE, overrides)
    components = Store(given).manifest.pca_components if is_store(given) else None
    sizes = [] if is_store(given) else [INSPECTED_SIZE]
    found = open_data(given, settings.source, sizes, components, folder / "store")
    with Context(folder, address) as context:
        claim(folder, "inspected.json", {"format_version": 1})
        store = context.store(found)
        return write_inspection(
            store.index,
            split(store.index, settings.split),
            store.manifest.left_out,
            store.pictures,
            folder,
            settings.report,
            "The data set",
            store.manifest.layout,
        )


def export(
    data: PathInput,
    out: PathInput,
    recipe: RecipeInput = None,
    overrides: Overrides = (),
    *,
    address: str | None = None,
) -> Location:
    """Write the recipe's splits as NumPy arrays: images at each size, labels and ids."""
    folder, settings = Location.of(out), load_recipe(recipe or DEFAULT_RECIPE, overrides)
    found = open_data(
        Location.of(data),
        settings.source,
        settings.sizes,
        settings.pca_components,
        folder / "store",
    )
    with Context(folder, address) as context:
        made_with = settings.model_dump(mode="json", include=EXPORT_KEYS)
        if claim(folder, "export.json", made_with) != made_with:
            raise InputError(f"{folder} is an export with other settings; choose another --out.")
        store = context.store(found)
        outputs = task_outputs(settings.task, store.index)
        cohort = Cohort(store, split(store.index, settings.split), outputs, settings.negatives)
        _save(folder / "outputs.npy", np.array(outputs, str))
        if settings.split.folds:
            _save(folder / "train_folds.npy", cohort.in_folds(settings.split).training_folds())
        for name in (TRAIN, TEST) if settings.split.folds else SPLITS:
            rows = cohort.rows(name)
            _save(folder / f"{name}_ids.npy", np.array(rows[IMAGE].tolist(), str))
            _save(folder / f"{name}_labels.npy", cohort.labels(rows).to_numpy())
            for size in settings.sizes:
                pixels = store.pixels(size, settings.pca_components)
                header = {"descr": "|u1", "fortran_order": False, "shape": (len(rows), size, size)}
                with (folder / f"{name}_images_{size}.npy").writing() as stream:
                    np.lib.format.write_array_header_1_0(stream, header)
                    for piece in cut(rows.index.to_numpy(), EXPORTED_AT_ONCE):
                        stream.write(pixels.read(piece).data)
    return folder


def _save(file: Location, array: np.ndarray) -> None:
    with file.writing() as stream:
        np.save(stream, array)
