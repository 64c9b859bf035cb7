"""95% confidence intervals from a bootstrap over patients.

A resample is only a count for each patient. So scores are sorted once, and one sparse product
tallies every resample. All figures share the same resamples, which makes differences paired.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special

from raycxr.evaluation.inputs import Json, ReportSettings
from raycxr.metrics import Tally, call_figures, figure, known, ratio

TAIL = 0.025
FEW_PATIENTS = 20  # with fewer in a class, intervals cover the truth less often than they state
_HUGE = 1e300  # stands in for an infinite ratio, which no quantile can be interpolated to
_BLOCK = 64  # resamples tallied at a time, so that the tally stays in the processor's cache


@dataclass(frozen=True)
class Estimate:
    """A figure on the data as it is, then on each resample; NaN where it cannot be computed."""

    draws: np.ndarray
    patients: int  # how many it rests on: those of the rarer class, where it needs both
    is_share: bool = False  # a share of cases, or of pairs of them
    ends: tuple[float, float] | None = None  # its interval, where the resamples cannot give it

    @property
    def value(self) -> float | None:
        return figure(self.draws[0])

    @property
    def interval(self) -> list[float] | None:
        """Return the percentile interval, widened for few patients as Student's t widens z."""
        n, resampled = self.patients, self.draws[1:][~np.isnan(self.draws[1:])]
        if self.value is None or n < 2 or not len(resampled):
            return None
        if self.ends:
            return [float(end) for end in self.ends]
        if self.is_share and self.value in (0, 1):
            # No resample of a flawless record has a flaw: take the exact binomial bound instead.
            bound = TAIL ** (1 / n)
            return [bound, 1.0] if self.value else [0.0, 1 - bound]
        tail = special.ndtr(special.stdtrit(n - 1, TAIL) * np.sqrt(n / (n - 1)))
        ends = np.quantile(resampled.clip(max=_HUGE), [tail, 1 - tail])
        return [float(end) if end < np.sqrt(_HUGE) else np.inf for end in ends]

    def named(self, name: str) -> Json:
        return {name: self.value, f"{name}_ci": self.interval}

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.draws - other.draws, min(self.patients, other.patients))


UNKNOWN = Estimate(np.array([np.nan]), patients=0)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Average those that have a value. One that a resample lacks keeps its own value there."""
    usable = [estimate for estimate in estimates if estimate.value is not None]
    if len(usable) <= 1:
        return usable[0] if usable else UNKNOWN
    draws = np.mean([np.where(np.isnan(e.draws), e.draws[0], e.draws) for e in usable], axis=0)
    if draws[0] in (0, 1):
        return replace(min(usable, key=lambda estimate: estimate.patients), draws=draws)
    return Estimate(draws, sum(estimate.patients for estimate in usable))


class Bootstrap:
    """Resamples of one set of images. To leave an image out of a figure, make its label NaN."""

    def __init__(self, patients: pd.Series, settings: ReportSettings) -> None:
        # Sorted, so that the order of the rows does not move an interval.
        self.patient_of, ids = pd.factorize(patients, sort=True, use_na_sentinel=False)
        size, rng = len(ids), np.random.default_rng(settings.seed)
        counts = np.ones((1 + settings.resamples, size), dtype=np.uint8)
        for resample in counts[1:]:
            resample[:] = np.bincount(rng.integers(size, size=size), minlength=size)
        starts = range(0, len(counts), _BLOCK)
        self._blocks = [counts[start : start + _BLOCK].T.copy() for start in starts]

    def patients(self, chosen: ArrayLike) -> int:
        return int(np.count_nonzero(np.bincount(self.patient_of[np.asarray(chosen)])))

    def rarer_class(self, labels: ArrayLike) -> int:
        """Count the patients with a positive image, or with a negative one if they are fewer."""
        return min(self.patients(np.asarray(labels) == label) for label in (0, 1))

    def auc(self, labels: ArrayLike, scores: ArrayLike) -> Estimate:
        draws = [tally.auc() for tally in self._tallies(labels, scores)]
        return Estimate(np.concatenate(draws), self.rarer_class(labels), is_share=True)

    def average_precision(self, labels: ArrayLike, scores: ArrayLike) -> Estimate:
        draws = [tally.average_precision() for tally in self._tallies(labels, scores)]
        return Estimate(np.concatenate(draws), self.rarer_class(labels))

    def calls(self, labels: ArrayLike, called: np.ndarray) -> dict[str, Estimate]:
        """Return sensitivity, specificity and the other figures of yes-or-no calls."""
        labels = np.asarray(labels)
        positive, yes = known(labels, called)
        counts = np.hstack(list(self._counts(labels, 2 * positive + yes.astype(int), 4)))
        denominators = {
            "sensitivity": labels == 1,
            "specificity": labels == 0,
            "accuracy": ~np.isnan(labels),
            "precision": ~np.isnan(labels) & called,
            "npv": ~np.isnan(labels) & ~called,
        }
        return {
            name: Estimate(draws, self.patients(denominators[name]), is_share=True)
            if name in denominators
            else Estimate(draws, self.rarer_class(labels))
            for name, draws in call_figures(counts).items()
        }

    def total(self, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Sum the values of the images whose label is known, in each resample."""
        is_known = ~np.isnan(labels)
        sums = np.bincount(self.patient_of[is_known], values[is_known], len(self._blocks[0]))
        return np.concatenate([sums @ block for block in self._blocks])

    def mean(self, labels: np.ndarray, values: np.ndarray) -> Estimate:
        draws = ratio(self.total(labels, values), self.total(labels, np.ones(len(labels))))
        return Estimate(draws, self.patients(~np.isnan(labels)))

    def share(self, chosen: np.ndarray, among: np.ndarray) -> Estimate:
        return replace(self.mean(np.where(among, 1, np.nan), chosen), is_share=True)

    def _tallies(self, labels: ArrayLike, scores: ArrayLike) -> Iterator[Tally]:
        return map(Tally.of_counts, self._counts(labels, *Tally.cells(*known(labels, scores))))

    def _counts(self, labels: ArrayLike, cells: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Count the images of known label in each cell (rows) of each resample (columns)."""
        columns, present = pd.factorize(self.patient_of[~np.isnan(labels)])
        images = np.ones(len(cells), dtype=np.float32)
        by_patient = sparse.csr_array((images, (cells, columns)), shape=(size, len(present)))
        return (by_patient @ block[present] for block in self._blocks)
