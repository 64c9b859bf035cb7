"""The steps before and after the members, which every prediction shares. They need no torch."""

from dataclasses import dataclass

import numpy as np

from raycxr.data.store import as_compressed
from raycxr.ensemble.bundle import Bundle, Fit
from raycxr.imaging.resize import resize


def prepare(pixels: np.ndarray, bundle: Bundle) -> dict[int, np.ndarray]:
    """Return a decoded image as each member met images in training."""
    components = bundle.manifest.pca_components
    squares = resize(pixels, bundle.sizes)
    return {size: as_compressed(square, components) for size, square in squares.items()}


@dataclass(frozen=True)
class Combined:
    """Calibrated probabilities, each (images, outputs). The members are on the same scale."""

    ensemble: np.ndarray
    members: dict[int, np.ndarray]


def combine(members: dict[int, np.ndarray], fit: Fit) -> Combined:
    """Average the members' probabilities, and calibrate the mean."""

    def calibrated(probabilities: np.ndarray) -> np.ndarray:
        columns = zip(fit.points.values(), probabilities.T, strict=True)
        return np.stack([point.calibrate(column) for point, column in columns], axis=1)

    mean = np.mean(list(members.values()), axis=0)
    return Combined(calibrated(mean), {size: calibrated(it) for size, it in members.items()})
