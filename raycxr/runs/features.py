"""A frozen trunk's pooled features, computed once for all epochs and trials."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import ray
import torch

from raycxr.cluster.parallel import map_on_workers
from raycxr.data.feeds import cut
from raycxr.data.store import Pixels
from raycxr.inference.scoring import PIECE_ROWS
from raycxr.models.head import pool
from raycxr.recipes.recipe import Recipe
from raycxr.runs.cohort import Cohort
from raycxr.runs.initial_weights import defined_model, initial_trunk
from raycxr.runs.precisions import workers_half_precision
from raycxr.runs.quantised_trunks import quantised_trunk, reduces_features
from raycxr.runs.workspace import Run
from raycxr.runtimes.interface import StoredTrunk
from raycxr.runtimes.precision import FULL_PRECISION, QUANTISED
from raycxr.runtimes.registry import load_trunk
from raycxr.storage import DamagedFileError, Location, fingerprint


def cached_features(
    recipe: Recipe, size: int, rows: np.ndarray, key: str, cohort: Cohort, run: Run
) -> np.ndarray:
    """Return the features of these rows of the store. `key` names the settings that shape them."""
    weights, capacity = initial_trunk(recipe, size), run.capacity()
    assert weights  # only a backbone can be frozen
    trunk = StoredTrunk(defined_model(recipe), size, weights.safetensors)

    def file_of(is_reduced: bool) -> Location:
        identity = [weights.checksum, is_reduced, cohort.store.manifest.fingerprint, rows.tolist()]
        return run.folder.features / f"{size}px-{fingerprint([key, identity])}.npy"

    if reduces_features(recipe, trunk.model, size, capacity):
        if data := quantised_trunk(trunk, cohort, run, recipe.pca_components):
            trunk = replace(trunk, data=data, precision=QUANTISED)
        elif not file_of(is_reduced=False).exists():  # else earlier trials have used those
            trunk = replace(trunk, precision=workers_half_precision(run) or FULL_PRECISION)
    file = file_of(is_reduced=trunk.precision != FULL_PRECISION)
    with suppress(DamagedFileError):  # then they are computed again
        if file.exists():
            return file.read_array()
    work = cut(rows, PIECE_ROWS)
    placement = capacity.place_scoring(recipe.resources, len(work))
    pixels = cohort.store.pixels(size, recipe.pca_components)
    make = partial(_feature_reader, ray.put(trunk), pixels, placement.threads)
    features = np.concatenate(map_on_workers(make, work, f"Features at {size} px", placement))
    file.write_array(features)
    return features


def _feature_reader(
    shared_trunk: ray.ObjectRef, pixels: Pixels, threads: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from rows of the store to their features."""
    torch.set_num_threads(threads)
    stored = ray.get(shared_trunk)
    trunk, pooling = load_trunk(stored), stored.model.pooling
    # Features of a reduced precision lose nothing more by 16 bits, and take half the memory.
    dtype = torch.float32 if stored.precision == FULL_PRECISION else torch.float16
    most = torch.finfo(dtype).max
    return lambda rows: (
        pool(trunk(pixels.read(rows)), pooling).clamp(-most, most).to(dtype).cpu().numpy()
    )
