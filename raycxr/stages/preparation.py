"""Putting what trainings need into Ray's object store, once for all trials and members."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import ray

from raycxr.data.columns import TRAIN, VALIDATION
from raycxr.data.feeds import Feed, MemoryFeed, cut
from raycxr.data.parallel import map_on_workers
from raycxr.data.stream import held, streamed
from raycxr.ensemble.scoring import PIECE_ROWS
from raycxr.models.demographics import demographics_of
from raycxr.models.features import feature_reader
from raycxr.recipe import Recipe
from raycxr.resources import Capacity
from raycxr.stages.cohort import Cohort
from raycxr.stages.origin import first_head, first_trunk
from raycxr.stages.quantising import has_int8_features, int8_trunk
from raycxr.storage import Location, fingerprint
from raycxr.training.job import Examples, TrainingJob, can_cache_features

# The keys that decide what a training is fed.
INPUT_KEYS = (
    *("model.architecture", "model.weights", "model.pooling"),
    *("model.dropped_stages", "model.feature_stages", "model.mirror", "model.finetune_stages"),
    *("training.augmentation", "training.mixup", "training.precision", "pca_components"),
)
HELD_SHARE = 0.5  # of a node's object store; the rest is for weights and passing blocks
Opener = Callable[[], Feed]


def _weights_key(recipe: Recipe, size: int) -> str:
    return fingerprint([recipe.model.architecture, recipe.model.weights, size])


def _inputs_key(recipe: Recipe, size: int) -> str:
    key = [size, recipe.pca_components]
    if not can_cache_features(recipe.model, recipe.training):
        return fingerprint(key)
    features = [recipe.model.pooling, recipe.model.trunk_reading, recipe.training.precision]
    return fingerprint([key, _weights_key(recipe, size), features])


@dataclass(frozen=True)
class Supplies:
    """Makes the job for any recipe that was prepared. It is light enough to send to a trial."""

    outputs: list[str]
    labels: list[np.ndarray]  # of the training and the validation set, as is the next
    demographics: list[np.ndarray]
    folds: np.ndarray | None  # with them, the training set is the only one
    inputs: dict[str, list[Opener]] = field(default_factory=dict)
    weights: dict[str, Callable[[], bytes]] = field(default_factory=dict)

    def job(self, recipe: Recipe, size: int) -> TrainingJob:
        openers = self.inputs[_inputs_key(recipe, size)]
        sets = list(map(Examples, self.labels, self.demographics, openers))
        return TrainingJob(
            recipe.model,
            recipe.training,
            size,
            train=sets[0],
            validation=sets[-1],
            first_weights=self.weights.get(_weights_key(recipe, size)),
            first_head=first_head(recipe, size, self.outputs),
            on_cached_features=can_cache_features(recipe.model, recipe.training),
            folds=self.folds,
        )


class Preparer:
    def __init__(self, cohort: Cohort, capacity: Capacity, cache: Location) -> None:
        self.cohort, self.store, self.capacity, self.cache = cohort, cohort.store, capacity, cache
        parts = [cohort.rows(TRAIN)] + [cohort.rows(VALIDATION)] * (cohort.folds is None)
        self.rows = [part.index.to_numpy() for part in parts]
        self.supplies = Supplies(
            cohort.outputs,
            [cohort.labels(part).to_numpy() for part in parts],
            [demographics_of(part) for part in parts],
            None if cohort.folds is None else cohort.training_folds(),
        )
        self.room = HELD_SHARE * capacity.object_store_bytes

    def prepare(self, recipes: Sequence[Recipe], sizes: Sequence[int]) -> Supplies:
        for size in sizes:
            for recipe in recipes:
                weights = first_trunk(recipe, size)
                if weights and _weights_key(recipe, size) not in self.supplies.weights:
                    shared = partial(_fetch, ray.put(weights.safetensors))
                    self.supplies.weights[_weights_key(recipe, size)] = shared
                if (key := _inputs_key(recipe, size)) not in self.supplies.inputs:
                    cached = can_cache_features(recipe.model, recipe.training)
                    make = self._features if cached else self._pixels
                    self.supplies.inputs[key] = make(recipe, size)
        return self.supplies

    def _pixels(self, recipe: Recipe, size: int) -> list[Opener]:
        pixels = self.store.pixels(size, recipe.pca_components)
        needed = sum(map(len, self.rows)) * size * size
        if needed > self.room:
            return [streamed(pixels, rows) for rows in self.rows]
        self.room -= needed
        return [held(pixels, rows) for rows in self.rows]

    def _features(self, recipe: Recipe, size: int) -> list[Opener]:
        # In the store's order, each row group is read once.
        weights, rows = first_trunk(recipe, size), np.sort(np.concatenate(self.rows))
        assert weights  # only a backbone can be frozen
        shared, quantised = self.supplies.weights[_weights_key(recipe, size)], None
        if has_int8_features(recipe, size, self.capacity):
            quantised = int8_trunk(weights.safetensors, size, recipe, self.cohort, self.cache)
        identity = [
            weights.checksum,
            bool(quantised),
            self.store.manifest.fingerprint,
            rows.tolist(),
        ]
        file = self.cache / f"{size}px-{fingerprint([_inputs_key(recipe, size), identity])}.npy"
        if not file.exists():
            work = cut(rows, PIECE_ROWS)
            placement = self.capacity.place_scoring(recipe.resources, len(work))
            make = partial(
                feature_reader,
                recipe.model,
                partial(_fetch, ray.put(quantised)) if quantised else shared,
                bool(quantised),
                self.store.pixels(size, recipe.pca_components),
                placement.threads,
            )
            pieces = map_on_workers(make, work, f"Features at {size} px", placement)
            with file.writing() as stream:
                np.save(stream, np.concatenate(pieces))
        features = np.load(io.BytesIO(file.read_bytes()))
        parts = [features[np.searchsorted(rows, part)] for part in self.rows]
        return [partial(_open_features, ray.put(part)) for part in parts]


def _fetch(weights: ray.ObjectRef) -> bytes:
    return bytes(ray.get(weights))


def _open_features(features: ray.ObjectRef) -> Feed:
    return MemoryFeed(ray.get(features))
