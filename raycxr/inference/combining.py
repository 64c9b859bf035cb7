"""The steps before and after the members, which every prediction shares. They need no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raycxr.data.store import as_compressed
from raycxr.imaging.resize import resize
from raycxr.inference.bundle import Fit
from raycxr.inference.heat_maps import blend
from raycxr.inference.out_of_distribution import FrontalCheck


def prepare(
    pixels: np.ndarray, sizes: list[int], pca_components: int | None
) -> dict[int, np.ndarray]:
    """Return a decoded image in the form that each member was trained on."""
    squares = resize(pixels, sizes)
    return {size: as_compressed(square, pca_components) for size, square in squares.items()}


@dataclass(frozen=True)
class Reading:
    """One member's results for a batch of images."""

    probabilities: np.ndarray  # (images, outputs), not calibrated
    abstained: list[str | None]  # for each image, a reason to abstain
    evidence: dict[int, np.ndarray]  # (images, rows, columns), for the outputs asked about
    novelty: np.ndarray | None = None  # of each image, from the member that checks them

    def of_image(self, image: int) -> Reading:
        one = slice(image, image + 1)
        evidence = {output: cells[one] for output, cells in self.evidence.items()}
        novelty = None if self.novelty is None else self.novelty[one]
        return Reading(self.probabilities[one], self.abstained[one], evidence, novelty)


@dataclass(frozen=True)
class Combined:
    """Calibrated probabilities, each (images, outputs). The members are on the same scale."""

    ensemble: np.ndarray
    members: dict[str, np.ndarray]  # by id
    abstained: list[str | None]
    uncalibrated: dict[str, np.ndarray]  # the members' own, for another fit to combine


def weighted_mean(members: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    shares = [weights[name] for name in members] if weights else None
    return np.asarray(np.average(list(members.values()), axis=0, weights=shares))


def combine(
    readings: dict[str, Reading], fit: Fit, shorter_sides: Sequence[float] = ()
) -> Combined:
    """Average the members' probabilities, and calibrate the mean.

    `shorter_sides` are the images' own sizes in pixels, before resizing, where they are known.
    """

    def calibrated(probabilities: np.ndarray) -> np.ndarray:
        columns = zip(fit.points.values(), probabilities.T, strict=True)
        return np.stack([point.calibrate(column) for point, column in columns], axis=1)

    checks = [it.abstained for it in readings.values()]
    if len(shorter_sides) and isinstance(fit.abstention, FrontalCheck):
        checks.insert(0, [fit.abstention.size_reason(side) for side in shorter_sides])
    abstained = zip(*checks, strict=True)
    members = {name: it.probabilities for name, it in readings.items()}
    return Combined(
        ensemble=calibrated(weighted_mean(members, fit.weights)),
        members={name: calibrated(it) for name, it in members.items()},
        abstained=[next(filter(None, reasons), None) for reasons in abstained],
        uncalibrated=members,
    )


def ensemble_of(members: Mapping[str, np.ndarray], fit: Fit) -> np.ndarray:
    """Return the calibrated ensemble, given only the members' uncalibrated probabilities."""
    readings = {name: Reading(it, [None] * len(it), {}) for name, it in members.items()}
    return combine(readings, fit).ensemble


def heat_map(readings: dict[str, Reading], image: int, output: int) -> np.ndarray:
    return blend(it.evidence[output][image] for it in readings.values())
