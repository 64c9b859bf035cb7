"""Out-of-distribution (OOD) detection: when a bundle gives no yes or no, and why.

A small network of its own judges the pixels, so the check is the same for any trunk. Validation
images only set its limits. Nothing here needs torch.
"""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raycxr.inference.feature_detector import FeatureDetector
from raycxr.inference.reasons import REASONS
from raycxr.settings import Settings

MOST_IMAGES = 2048  # more validation images would not move the limits
USUAL_LIMIT = 0.5  # of the log-odds that an image is a whole, upright, frontal chest
_RARE_SHARE = 0.01
_MOST_DEVIATIONS, _FEW_IMAGES = 3.0, 30
_SMALLEST_SPREAD = 1e-3
_SMALLEST_SHARE = 0.75  # of the image size that the model is used to


class Impression(NamedTuple):
    """What the network makes of some images."""

    log_odds: np.ndarray  # of being frontal
    likeliest: Sequence[str]  # of the other classes
    features: np.ndarray  # (images, features)


class Appearance(Settings):
    """How the validation images look to the network: the reference for drift monitoring."""

    mean: list[float]  # of each feature
    spread: list[float]
    deciles: list[float] = []  # noqa: RUF012 - the nine inner ones, of their own novelty

    @classmethod
    def of(cls, features: np.ndarray) -> Appearance:
        spread = features.std(axis=0, dtype=float) + _SMALLEST_SPREAD
        mean = features.mean(axis=0, dtype=float)
        usual = cls(mean=mean.round(5).tolist(), spread=spread.round(5).tolist())
        deciles = np.quantile(usual.novelty(features), np.arange(1, 10) / 10)
        return usual.model_copy(update={"deciles": deciles.round(5).tolist()})

    def novelty(self, features: np.ndarray) -> np.ndarray:
        """Return each image's mean squared z-score, which is about 1 for a usual image."""
        return np.square((features - self.mean) / self.spread).mean(axis=1)


class FrontalCheck(Settings):
    limit: float  # of the log-odds
    smallest_side: int  # in pixels, before resizing; 0 where the validation sizes are unknown
    network: str  # safetensors in base 64, so that the answers stay the same in later releases
    appearance: Appearance | None = None

    @property
    def weights(self) -> bytes:
        return base64.b64decode(self.network)

    def reasons(self, seen: Impression) -> list[str | None]:
        """Return, for each image, why the model abstains, or None."""
        pairs = zip(seen.log_odds, seen.likeliest, strict=True)
        return [None if odds >= self.limit else REASONS[name] for odds, name in pairs]

    def size_reason(self, shorter_side: float) -> str | None:
        if shorter_side < self.smallest_side:
            return (
                "The image is far smaller than those that the model was trained on; give one of "
                f"at least {self.smallest_side} pixels on each side."
            )
        return None


OodDetector = FrontalCheck | FeatureDetector


def fit_frontal_check(
    weights: bytes, seen: Sequence[Impression], shorter_sides: np.ndarray | None, input_size: int
) -> FrontalCheck:
    """Set the limits so that images like the validation images pass.

    `input_size` is the smallest member's. Pixels beyond it are lost to that member in any case.
    """
    log_odds = np.concatenate([it.log_odds for it in seen])
    usual_side = 0 if shorter_sides is None else min(input_size, _rarely_below(shorter_sides))
    return FrontalCheck(
        limit=round(min(USUAL_LIMIT, _lowest_usual(log_odds)), 1),
        smallest_side=math.floor(_SMALLEST_SHARE * usual_side),
        network=base64.b64encode(weights).decode(),
        appearance=Appearance.of(np.concatenate([it.features for it in seen])),
    )


def _lowest_usual(log_odds: np.ndarray) -> float:
    """The median bounds it, or a few lateral views among the images would let all others in."""
    from scipy.stats import median_abs_deviation  # slow to import, and no prediction needs it

    spread = median_abs_deviation(log_odds, scale="normal")
    bound = np.median(log_odds) - _MOST_DEVIATIONS * spread
    margin = min(1, _FEW_IMAGES / len(log_odds))  # few images seldom include the lowest
    return float(max(_rarely_below(log_odds), bound)) - margin


def _rarely_below(values: np.ndarray) -> float:
    return float(np.quantile(values, _RARE_SHARE, method="lower"))
