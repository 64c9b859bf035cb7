"""From the members' mean to a probability that means what it says, and a yes or no."""

import numpy as np
from scipy.special import expit, log_expit, logit

from raycxr.inference.settings import EnsembleSettings
from raycxr.inference.thresholds import fit_threshold
from raycxr.metrics import known
from raycxr.settings import Settings

FEWEST_FOR_A_THRESHOLD = 5  # positives, and negatives, among the validation images
SMALLEST_PROBABILITY = 1e-15
_SMALLEST_SLOPE = 0.01  # above zero, so that calibration never changes the ranking


class OperatingPoint(Settings):
    slope: float = 1.0
    intercept: float = 0.0
    threshold: float | None = None  # on the calibrated probability; None gives no yes or no

    def calibrate(self, probabilities: np.ndarray) -> np.ndarray:
        return expit(self.slope * _log_odds(probabilities) + self.intercept)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(
        np.asarray(probabilities, np.float64).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    )


def supports_threshold(labels: np.ndarray) -> bool:
    return bool(min((labels == 1).sum(), (labels == 0).sum()) >= FEWEST_FOR_A_THRESHOLD)


def fit_operating_point(
    labels: np.ndarray,
    probabilities: np.ndarray,
    rule: EnsembleSettings | None = None,
    patients: np.ndarray | None = None,
) -> OperatingPoint:
    """Fit Platt's scaling, then choose the threshold. Unknown labels are ignored.

    Without `patients`, each image is of another patient.
    """
    from scipy.optimize import minimize  # slow to import, and no prediction needs it

    is_positive, scores = known(labels, probabilities)
    is_positive = is_positive.astype(bool)
    if not len(scores):
        return OperatingPoint()
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    # Platt's softened targets keep the fit finite when the classes are separable.
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    log_odds = _log_odds(scores)

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = line[0] * log_odds + line[1]
        value = -(targets * log_expit(fitted) + (1 - targets) * log_expit(-fitted)).mean()
        error = expit(fitted) - targets
        return value, np.array([(error * log_odds).mean(), error.mean()])

    enough = supports_threshold(labels)
    slopes = (_SMALLEST_SLOPE, None) if enough else (1, 1)  # too few can only shift the scale
    fit = minimize(loss, [1.0, 0.0], jac=True, bounds=[slopes, (None, None)], tol=1e-12)
    point = OperatingPoint(slope=fit.x[0], intercept=fit.x[1])
    if not enough:
        return point
    ids = (np.arange(len(labels)) if patients is None else patients)[~np.isnan(labels)]
    threshold = fit_threshold(is_positive, point.calibrate(scores), ids, rule or EnsembleSettings())
    return point.model_copy(update={"threshold": threshold})
