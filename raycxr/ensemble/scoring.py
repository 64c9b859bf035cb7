"""A bundle's members over rows of a store, with Ray Data."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch

from raycxr.data.feeds import cut
from raycxr.data.parallel import map_on_actors
from raycxr.data.store import Pixels, Store
from raycxr.ensemble.bundle import Bundle, Precision
from raycxr.ensemble.predictor import Predictor
from raycxr.models.demographics import demographics_of
from raycxr.resources import Capacity, Placement, ResourceSettings

PIECE_ROWS = 32
Members = dict[int, np.ndarray]


def score_rows(
    bundle: Bundle,
    precision: Precision,
    store: Store,
    rows: pd.DataFrame,
    capacity: Capacity,
    resources: ResourceSettings,
    title: str,
) -> Members:
    """Return each member's uncalibrated probabilities for these rows of the store's index."""
    pixels = [store.pixels(size, bundle.manifest.pca_components) for size in bundle.sizes]
    work = cut(np.arange(len(rows)), PIECE_ROWS)
    placement = capacity.place_scoring(resources, len(work))
    make = partial(
        _scorer, bundle, precision, pixels, rows.index.to_numpy(), demographics_of(rows), placement
    )
    results = map_on_actors(make, work, f"{title} images", placement)
    return {size: np.concatenate([it[size] for it in results]) for size in bundle.sizes}


def _scorer(
    bundle: Bundle,
    precision: Precision,
    pixels: list[Pixels],
    rows: np.ndarray,
    demographics: np.ndarray,
    placement: Placement,
) -> Callable[[np.ndarray], Members]:
    torch.set_num_threads(placement.threads)
    predictor = Predictor(bundle, precision)
    return lambda piece: predictor(
        {reader.size: reader.read(rows[piece]) for reader in pixels}, demographics[piece]
    )
