"""The area under the ROC curve (AUROC, or AUC) and related metrics, on arrays.

A label is 1, 0 or NaN (unknown), and unknown ones are masked. A figure that cannot be computed is
None. The formulas work on a `Tally`, so the same lines give a figure and all its resamples.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


def known(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each image of known label is positive, and its score."""
    labels, scores = np.asarray(labels, dtype=float), np.asarray(scores, dtype=float)
    keep = ~np.isnan(labels)
    return labels[keep] == 1, scores[keep]


def ratio(part: ArrayLike, whole: ArrayLike) -> np.ndarray:
    """Divide, with NaN for 0 / 0 and infinity for any other division by 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.divide(part, whole, dtype=float))


def figure(value: float | np.ndarray) -> float | None:
    return float(value) if np.isfinite(value) else None


@dataclass(frozen=True)
class Tally:
    """Images counted at each score that a positive has, from the highest down, along axis 0."""

    positives: np.ndarray
    tied: np.ndarray  # negatives with just this score
    above: np.ndarray  # negatives with a higher score
    negatives: np.ndarray  # all of them

    @staticmethod
    def cells(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the cell that counts each image, and the number of cells.

        Each score of a positive has three: negatives just above it, tied negatives, and
        positives. The last cell holds the negatives below every positive.
        """
        levels = np.unique(-scores[positive])
        higher = np.searchsorted(levels, -scores, side="left")
        on_level = np.searchsorted(levels, -scores, side="right") > higher
        return 3 * higher + on_level + positive, 3 * len(levels) + 1

    @classmethod
    def of_counts(cls, counts: np.ndarray) -> Tally:
        between, tied, positives = counts[0:-1:3], counts[1::3], counts[2::3]
        negatives = between + tied
        above = np.cumsum(negatives, axis=0) - tied
        return cls(positives, tied, above, negatives.sum(axis=0) + counts[-1])

    @classmethod
    def of(cls, positive: np.ndarray, scores: np.ndarray) -> Tally:
        cells, size = cls.cells(positive, scores)
        return cls.of_counts(np.bincount(cells, minlength=size))

    def auc(self) -> np.ndarray:
        """Return the share of positive-negative pairs in the right order; a tie counts half."""
        wrong = (self.positives * (self.above + self.tied / 2)).sum(axis=0, dtype=float)
        return 1 - ratio(wrong, self.positives.sum(axis=0, dtype=float) * self.negatives)

    def average_precision(self) -> np.ndarray:
        """Return the mean, over the positives, of the precision at each one's own score."""
        found = np.cumsum(self.positives, axis=0)
        precision = found / np.maximum(found + self.above + self.tied, 1)
        total = (self.positives * precision).sum(axis=0, dtype=float)
        return np.where(self.negatives > 0, ratio(total, self.positives.sum(axis=0)), np.nan)


def auc(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """Return the area under the ROC curve. A diverged model, with NaN scores, has none."""
    positive, scores = known(labels, scores)
    return None if np.isnan(scores).any() else figure(Tally.of(positive, scores).auc())


def mean_auc(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """Return the mean AUC of those columns that have one."""
    columns = zip(np.asarray(labels).T, np.asarray(scores).T, strict=True)
    aucs = [value for column in columns if (value := auc(*column)) is not None]
    return float(np.mean(aucs)) if aucs else None


def call_figures(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Rate yes-or-no calls from their counts, indexed by 2 × is positive + is called positive."""
    tn, fp, fn, tp = counts
    sensitivity, specificity = ratio(tp, tp + fn), ratio(tn, tn + fp)
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "accuracy": ratio(tp + tn, tp + tn + fp + fn),
        "precision": ratio(tp, tp + fp),
        "npv": ratio(tn, tn + fn),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
    }


def choose_threshold(
    labels: ArrayLike, scores: ArrayLike, sensitivity: float | None = None
) -> float | None:
    """Return the cut with the highest Youden index (sensitivity + specificity − 1) here.

    Given a target sensitivity, return the most specific cut that reaches it instead. Of equally
    good cuts the most sensitive wins. A call is positive when its score is at least the cut.
    """
    positive, scores = known(labels, scores)
    if positive.all() or not positive.any() or np.isnan(scores).any():
        return None
    tally = Tally.of(positive, scores)
    found, false_alarms = np.cumsum(tally.positives), tally.above + tally.tied
    if sensitivity is None:
        merit = found * tally.negatives - false_alarms * found[-1]  # whole numbers: ties are exact
    else:
        merit = np.where(found / found[-1] >= sensitivity, -false_alarms, -np.inf)
    return cut_below(np.unique(scores[positive])[np.argmax(merit[::-1])], scores)


def cut_below(lowest_call: float, scores: np.ndarray) -> float:
    """Return the point midway to the next lower score (or to 0), where rounding flips no call."""
    lower = scores[scores < lowest_call]
    neighbour = lower.max() if len(lower) else min(0.0, lowest_call)
    midway = (lowest_call + neighbour) / 2
    return float(midway if midway > neighbour else lowest_call)
