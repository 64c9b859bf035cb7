"""Putting what trainings need where the workers find it, once for all trials and members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import ray

from raycxr.cluster.resources import Placement
from raycxr.data.feeds import Feed, MemoryFeed
from raycxr.data.node_copies import remove_copies
from raycxr.data.stream import FeedOpener, copied, held, streamed
from raycxr.data.windows import windows_of
from raycxr.errors import InputError
from raycxr.models.demographics import demographics_of
from raycxr.models.own_code import OwnFunction
from raycxr.models.settings import ModelSettings
from raycxr.progress import say
from raycxr.recipes.recipe import Recipe
from raycxr.runs.cohort import Cohort
from raycxr.runs.estimate import describe
from raycxr.runs.features import cached_features
from raycxr.runs.initial_weights import (
    InitialHead,
    defined_model,
    initial_head,
    initial_trunk,
    start_key,
)
from raycxr.runs.workspace import TrainingRun
from raycxr.sources.columns import IMAGE, TRAIN, VALIDATION
from raycxr.storage import fingerprint
from raycxr.training.boxes import Boxes
from raycxr.training.job import Examples, TrainingJob, can_cache_features
from raycxr.training.loss import own_loss

HELD_SHARE = 0.5  # of a node's object store; the rest is for weights and passing blocks


def _inputs_key(recipe: Recipe, size: int) -> str:
    key = [size, recipe.pca_components]
    if not can_cache_features(recipe.model, recipe.training):
        return fingerprint(key)
    features = [recipe.model.pooling, recipe.model.trunk_reading, recipe.training.precision]
    return fingerprint([key, start_key(recipe, size), features])


@dataclass(frozen=True)
class _Start:
    """What the driver has fetched for one architecture at one size."""

    model: ModelSettings
    trunk: Callable[[], bytes] | None
    head: InitialHead | None


@dataclass(frozen=True)
class JobFactory:
    """Makes the job for any recipe that was prepared. It is light enough to send to a trial."""

    labels: list[np.ndarray]  # of the training and the validation set, as is the next
    demographics: list[np.ndarray]
    boxes: Boxes | None  # on the training set
    folds: np.ndarray | None  # with them, the training set is the only one
    inputs: dict[str, list[FeedOpener]] = field(default_factory=dict)
    starts: dict[str, _Start] = field(default_factory=dict)
    losses: dict[str, OwnFunction | None] = field(default_factory=dict)

    def job(self, recipe: Recipe, size: int) -> TrainingJob:
        openers = self.inputs[_inputs_key(recipe, size)]
        sets = list(map(Examples, self.labels, self.demographics, openers, strict=True))
        start = self.starts[start_key(recipe, size)]
        return TrainingJob(
            start.model.model_copy(update=recipe.model.model_dump()),
            recipe.training,
            size,
            train=replace(sets[0], boxes=self.boxes),
            validation=sets[-1],
            first_weights=start.trunk,
            first_head=start.head.for_model(recipe.model) if start.head else None,
            own_loss=self.losses[recipe.training.loss],
            on_cached_features=can_cache_features(recipe.model, recipe.training),
            folds=self.folds,
        )


class TrainingData:
    """A cohort's training and validation sets. The search and the members never see more."""

    def __init__(self, cohort: Cohort, run: TrainingRun) -> None:
        self._cohort, self._run = cohort, run
        self._parts = [cohort.rows(TRAIN)] + [cohort.rows(VALIDATION)] * (cohort.folds is None)
        self._rows = [part.index.to_numpy() for part in self._parts]
        self._factory: JobFactory | None = None
        self._held_bytes = 0
        self._has_node_copies = False

    def place(self, recipes: Sequence[Recipe], jobs: int, workers: int | None) -> Placement:
        """Divide the cluster, as it is now, among `jobs` trainings of any of these recipes."""
        recipe = self._run.recipe
        resources = recipe.resources
        on_features = all(can_cache_features(it.model, it.training) for it in recipes)
        if on_features:  # a head alone is quickest on one core
            only = {"gpus_per_worker": 0, "cpus_per_worker": 1}
            resources, workers = resources.model_copy(update=only), workers or 1
        is_heavy = not on_features and not all(it.model.is_plain for it in recipes)
        batch_size = min(recipe.training.batch_size, len(self._rows[0]))
        if 2 * (workers or 1) > batch_size:
            raise InputError(
                f"A batch of {batch_size} images is too small for {workers} workers; raise "
                "training.batch_size, or use fewer workers."
            )
        return self._run.capacity().place(resources, jobs, workers, batch_size, is_heavy)

    def prepare(self, recipe: Recipe, size: int) -> JobFactory:
        """Fetch the weights and read the inputs that this recipe needs, unless that is done."""
        factory = self._factory = self._factory or self._begin()
        weights = initial_trunk(recipe, size)
        if (key := start_key(recipe, size)) not in factory.starts:
            trunk = partial(_fetch, ray.put(weights.safetensors)) if weights else None
            restarts = self._cohort.exclusions and self._cohort.exclusions.restarts_heads
            head = None if restarts else initial_head(recipe, size, self._cohort.outputs)
            factory.starts[key] = _Start(defined_model(recipe), trunk, head)
        factory.losses[recipe.training.loss] = own_loss(recipe.training.loss)
        if (key := _inputs_key(recipe, size)) not in factory.inputs:
            is_cached = can_cache_features(recipe.model, recipe.training)
            factory.inputs[key] = (self._features if is_cached else self._pixels)(recipe, size)
        return factory

    def _begin(self) -> JobFactory:
        """This comes just before the first long work, so it also says what that will be."""
        cohort, run, recipe = self._cohort, self._run, self._run.recipe
        self.place([recipe], len(recipe.sizes), recipe.resources.workers)  # fail now, not later
        trials = max(0, recipe.search.trials - len(run.folder.search.trials())) * run.searches
        say(describe(recipe, cohort.counts(), trials, run.capacity()))
        return JobFactory(
            [cohort.labels(part).to_numpy() for part in self._parts],
            [demographics_of(part) for part in self._parts],
            Boxes.of(cohort.store.boxes(), self._parts[0][IMAGE], cohort.outputs),
            None if cohort.folds is None else cohort.training_folds(),
        )

    def _pixels(self, recipe: Recipe, size: int) -> list[FeedOpener]:
        pixels = self._cohort.store.pixels(size, recipe.pca_components)
        windows = windows_of(pixels, self._cohort.store.index[IMAGE])
        if not pixels.folder.is_local:
            if not self._has_node_copies:
                self._run.callback(remove_copies, pixels)  # before the cluster is left
                self._has_node_copies = True
            return [copied(windows, rows) for rows in self._rows]
        train, *validation = self._rows
        if self._can_hold(self._rows, size):
            return held(windows, self._rows)
        if validation and self._can_hold(validation, size):
            return [streamed(windows, train), *held(windows, validation)]
        return [streamed(windows, rows) for rows in self._rows]

    def _can_hold(self, sets: list[np.ndarray], size: int) -> bool:
        """Say whether the object store has room for these images, and if so count them in."""
        total = self._held_bytes + sum(map(len, sets)) * size * size
        if total > HELD_SHARE * self._run.capacity().object_store_bytes:
            return False
        self._held_bytes = total
        return True

    def _features(self, recipe: Recipe, size: int) -> list[FeedOpener]:
        rows = np.sort(np.concatenate(self._rows))  # in the store's order, to read each group once
        key = _inputs_key(recipe, size)
        features = cached_features(recipe, size, rows, key, self._cohort, self._run)
        parts = [features[np.searchsorted(rows, part)] for part in self._rows]
        return [partial(_open_features, ray.put(part)) for part in parts]


def _fetch(weights: ray.ObjectRef) -> bytes:
    return bytes(ray.get(weights))


def _open_features(features: ray.ObjectRef) -> Feed:
    return MemoryFeed(ray.get(features))
