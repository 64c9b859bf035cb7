"""What a report is made from."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from raycxr.data.tasks import Negatives, targets
from raycxr.inference.settings import ThresholdRule
from raycxr.settings import Settings
from raycxr.sources.layouts import DEFAULT_LAYOUT

Json = dict[str, Any]
Pictures = Callable[[Sequence[str]], list[np.ndarray]]  # image ids to grey uint8 pixels
Prevalence = Annotated[float, Field(gt=0, lt=1)]
# How well data could be compared with what a model has seen. Runs of format 1 without their store
# know only identical images, and a bundle without its run knows nothing.
OverlapCheck = Literal["complete", "identical images", "incomplete"]


class ReportSettings(Settings):
    by: list[str] = Field(
        default=[], description="Further columns of the label table to give results by."
    )
    with_images: bool = Field(default=False, description="Show patients' pictures and file names.")
    prevalence: Prevalence | dict[str, Prevalence] | None = Field(
        default=None, description="Also give PPV and NPV at this prevalence, or one for a finding."
    )
    resamples: int = Field(
        default=1000, ge=10, le=100_000, description="Bootstrap draws of patients."
    )
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class Scored:
    """Images and what a model said of them. All frames have the same rows in the same order."""

    rows: pd.DataFrame  # from the index
    probabilities: pd.DataFrame  # one column for each output
    members: dict[str, pd.DataFrame] = field(default_factory=dict)  # by id
    # None: choose them on these images. A None value: that finding has no yes or no.
    thresholds: dict[str, float | None] | None = None
    negatives: Negatives = "all"
    abstained: np.ndarray | None = None
    boxes: pd.DataFrame | None = None  # for these images or more
    peaks: dict[str, np.ndarray] = field(default_factory=dict)  # of heat maps, as x and y shares
    before: Scored | None = None  # the same rows, by the model that this one started from

    @property
    def outputs(self) -> list[str]:
        return list(self.probabilities.columns)

    @property
    def answered(self) -> np.ndarray:
        return np.ones(len(self.rows), bool) if self.abstained is None else ~self.abstained

    def labels(self, negatives: Negatives | None = None) -> pd.DataFrame:
        return targets(self.rows, self.outputs, negatives or self.negatives)

    def threshold(self, output: str) -> float | None:
        return (self.thresholds or {}).get(output)

    def called(self, output: str) -> np.ndarray | None:
        """Mark the images at or above the output's threshold, if it has one."""
        threshold = self.threshold(output)
        return (
            None if threshold is None else self.probabilities[output].to_numpy(float) >= threshold
        )


@dataclass(frozen=True)
class Exclusions:
    """What came of comparing the data with all that an earlier model has seen."""

    check: OverlapCheck
    seen_images: int = 0  # left out, as are the next
    images_of_seen_patients: int = 0
    kept_split: int = 0  # images that stay in the split that their patient had before
    other_numbering: int = 0  # patient ids that the model has seen, but for other people
    restarts_heads: bool = False  # so that those patients can validate in folds

    def left_out(self) -> dict[str, int]:
        return {
            "an image that the model has seen": self.seen_images,
            "a patient whom the model has seen": self.images_of_seen_patients,
        }


@dataclass(frozen=True)
class Provenance:
    """Where the predictions came from. The report leaves out what is not known."""

    title: str = "Evaluation"
    data: list[str] = field(default_factory=list)  # the names of its folders or tables
    layout: str = DEFAULT_LAYOUT
    source_images: int | None = None
    recipe: Json = field(default_factory=dict)
    model_id: str | None = None
    started_from: str | None = None  # the id of the model that was fine-tuned or calibrated
    precision: str | None = None
    weights_licence: str | None = None
    seen_by_backbone: list[str] = field(default_factory=list)  # titles of public datasets
    split_counts: dict[str, int] = field(default_factory=dict)
    unused_images: int = 0  # outside the subset, or without a label for the task
    folds: int | None = None  # of the training images, in place of a validation set
    official_split: bool = False
    shared_patient_share: float = 0.0  # of the test images, those whose patient is in training
    copies_across_splits: int = 0  # test images with a copy in training or validation
    exclusions: Exclusions | None = None
    training_rows: pd.DataFrame | None = None  # to fit the baseline that sees no pixels
    validation_rows: pd.DataFrame | None = None
    validation_auc: dict[str, float | None] = field(default_factory=dict)  # "ensemble", and members
    architectures: list[str] = field(default_factory=list)  # of the members
    member_weights: dict[str, float] = field(default_factory=dict)  # none where they are equal
    validation_positive_patients: dict[str, int] = field(default_factory=dict)
    target_sensitivity: float | None = None
    threshold_rule: ThresholdRule = "empirical"
    not_refitted: list[str] = field(default_factory=list)  # with the starting model's thresholds
    # By member, for each epoch: epoch, phase, train_loss, validation_loss, validation_auc, seconds.
    histories: dict[str, list[Json]] = field(default_factory=dict)
    # For each trial: number, settings, state, auc, epochs, seconds.
    trials: list[Json] = field(default_factory=list)
    importance: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)  # images, by reason
    external: bool = False  # the weights were trained on other data
    recalibrated: bool = False  # and its thresholds were fitted again on this data
    pictures: Pictures | None = None
    notes: list[str] = field(default_factory=list)  # further sentences for the reader

    def shareable(self) -> Json:
        """Return the facts that metrics.json repeats: all that hold no PHI."""
        withheld = ("training_rows", "validation_rows", "pictures")
        facts = {name: value for name, value in vars(self).items() if name not in withheld}
        return facts | {"exclusions": self.exclusions and asdict(self.exclusions)}
