"""What a report is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from raycxr.data.tasks import Negatives, targets
from raycxr.settings import Settings

Json = dict[str, Any]
Pictures = Callable[[Sequence[str]], list[np.ndarray]]  # image ids to grey uint8 pixels


class ReportSettings(Settings):
    by: list[str] = Field(
        default=[], description="Further columns of the label table to give results by."
    )
    with_images: bool = Field(default=False, description="Show patients' pictures and file names.")
    resamples: int = Field(
        default=1000, ge=10, le=100_000, description="Bootstrap draws of patients."
    )
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class Scored:
    """Images and what a model said of them. All frames have the same rows in the same order."""

    rows: pd.DataFrame  # from the index
    probabilities: pd.DataFrame  # one column for each output
    members: dict[str, pd.DataFrame] = field(default_factory=dict)  # by image size
    # None: choose them on these images. A None value: that finding has no yes or no.
    thresholds: dict[str, float | None] | None = None
    negatives: Negatives = "all"
    abstained: np.ndarray | None = None
    boxes: pd.DataFrame | None = None  # as `read_boxes` returns them, for these images or more
    peaks: dict[str, np.ndarray] = field(default_factory=dict)  # of heat maps, as x and y shares

    @property
    def outputs(self) -> list[str]:
        return list(self.probabilities.columns)

    def labels(self, negatives: Negatives | None = None) -> pd.DataFrame:
        return targets(self.rows, self.outputs, negatives or self.negatives)


@dataclass(frozen=True)
class Provenance:
    """Where the predictions came from. The report leaves out what is not known."""

    title: str = "Evaluation"
    layout: str = "table"  # nih, chexpert, siim, table, folders or phantoms
    source_images: int | None = None
    recipe: Json = field(default_factory=dict)
    model_id: str | None = None
    precision: str | None = None
    split_counts: dict[str, int] = field(default_factory=dict)
    folds: int | None = None  # of the training images, in place of a validation set
    official_split: bool = False
    shared_patient_share: float = 0.0  # of the test images, those whose patient is in training
    training_rows: pd.DataFrame | None = None  # to fit the baseline that sees no pixels
    validation_auc: dict[str, float | None] = field(default_factory=dict)  # "ensemble", "256", ...
    target_sensitivity: float | None = None
    # By member, for each epoch: epoch, phase, train_loss, validation_loss, validation_auc, seconds.
    histories: dict[str, list[Json]] = field(default_factory=dict)
    # For each trial: number, settings, state, auc, epochs, seconds.
    trials: list[Json] = field(default_factory=list)
    importance: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)  # images, by reason
    external: bool = False  # a run scored on other data than its own
    pictures: Pictures | None = None
    notes: list[str] = field(default_factory=list)  # further sentences for the reader

    def shareable(self) -> Json:
        """Return the facts that metrics.json repeats: all that tell nothing of one patient."""
        withheld = ("training_rows", "pictures")
        return {name: value for name, value in vars(self).items() if name not in withheld}
