"""All that one training needs, in a form that can be sent to a worker."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from raycxr.data.feeds import Feed
from raycxr.models.own_code import OwnFunction
from raycxr.models.settings import ModelSettings
from raycxr.settings import Settings
from raycxr.training.boxes import Boxes
from raycxr.training.settings import TrainingSettings

Phase = Literal["head", "all"]


@dataclass(frozen=True)
class Examples:
    labels: np.ndarray  # (examples, outputs) of 1, 0 or NaN
    demographics: np.ndarray
    open_feed: Callable[[], Feed]
    boxes: Boxes | None = None


@dataclass(frozen=True)
class TrainingJob:
    model: ModelSettings
    training: TrainingSettings
    size: int
    train: Examples
    validation: Examples
    first_weights: Callable[[], bytes] | None = None  # the trunk's, as safetensors
    first_head: bytes | None = None  # where training goes on from a bundle
    own_loss: OwnFunction | None = None
    on_cached_features: bool = False
    smaller_member: Callable[[], bytes] | None = None  # its finished weights, to go on from
    # The fold of each example, for cross-validation. `validation` is then `train` itself.
    folds: np.ndarray | None = None
    is_trial: bool = False  # it fails if it diverges, and trains only the folds' networks
    most_examples: int | None = (
        None  # the first ones, which are a random draw, as a store's rows are
    )

    @property
    def trains_a_member(self) -> bool:
        """Whether the result is the same as that of the job that is no trial."""
        return self.folds is None and len(self.train.labels) <= (self.most_examples or math.inf)

    def grown_from(self, smaller_member: Callable[[], bytes] | None) -> TrainingJob:
        return replace(self, training=self.training.when_grown(), smaller_member=smaller_member)


class Epoch(Settings):
    epoch: int  # from 1
    phase: Phase
    train_loss: float
    validation_loss: float
    validation_auc: float | None
    validation_rows: int
    seconds: float
    is_best: bool
    is_last: bool
    warning: str = ""  # for the user, where training could not go as the recipe says


def can_cache_features(model: ModelSettings, training: TrainingSettings) -> bool:
    """A frozen trunk that sees the same pixels every epoch need only run once."""
    is_varied = training.augmentation.is_on or training.mixup
    return model.is_frozen and not is_varied and not model.scores_cells  # whole maps are too large


def phases(model: ModelSettings, training: TrainingSettings) -> list[tuple[Phase, int]]:
    """List the phases, each with its largest number of epochs."""
    if model.is_frozen:
        return [("head", training.epochs)]
    if model.is_pretrained and training.head_epochs:
        return [("head", training.head_epochs), ("all", training.epochs)]
    return [("all", training.epochs)]
