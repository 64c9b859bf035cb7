"""Choosing and weighting the members on validation, with shrinkage towards their plain mean."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logit

from raycxr.inference.calibration import supports_threshold

PRIOR_STRENGTH = 2.0  # of a Dirichlet prior around equal weights, for each member
SMALLEST_SHARE = 0.4  # of an equal weight; a member with less is not worth its arithmetic
_FLOOR = 1e-7


def choose_members(
    labels: np.ndarray,
    members: Mapping[str, np.ndarray],
    optional: Collection[str],
    patients: int,
) -> dict[str, float]:
    """Return the weight of each member that stays. Only `optional` ones may go.

    `labels` and each member's probabilities are (images, outputs).
    """
    staying = dict(members)
    while True:
        weights = _fitted_weights(labels, np.stack(list(staying.values())), patients)
        by_id = dict(zip(staying, weights.round(4).tolist(), strict=True))
        weakest = min((it for it in staying if it in optional), key=by_id.__getitem__, default=None)
        if weakest is None or by_id[weakest] >= SMALLEST_SHARE / len(staying):
            return by_id
        del staying[weakest]


def _fitted_weights(labels: np.ndarray, probabilities: np.ndarray, patients: int) -> np.ndarray:
    """Maximise the posterior of the weights, together with each output's calibration."""
    count = len(probabilities)
    judged = [supports_threshold(column) for column in labels.T]
    labels, probabilities = labels[:, judged], probabilities[..., judged].clip(_FLOOR, 1 - _FLOOR)
    if not labels.size or not np.isfinite(probabilities).all():
        return np.full(count, 1 / count)
    # One patient's images are alike, so together they count as one.
    counted, targets = ~np.isnan(labels) * patients / len(labels), np.nan_to_num(labels)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_weights, (slopes, intercepts) = (
            log_softmax(values[:count]),
            values[count:].reshape(2, -1),
        )
        weights = np.exp(log_weights)
        mean = np.tensordot(weights, probabilities, 1)
        log_odds = logit(mean)
        fitted = slopes * log_odds + intercepts
        likelihood = counted * (targets * log_expit(fitted) + (1 - targets) * log_expit(-fitted))
        errors = counted * (expit(fitted) - targets)
        by_weight = np.tensordot(probabilities, errors * slopes / (mean * (1 - mean)), 2)
        gradient = [
            weights * (by_weight - weights @ by_weight) + PRIOR_STRENGTH * (count * weights - 1),
            (errors * log_odds).sum(axis=0),
            errors.sum(axis=0),
        ]
        return -likelihood.sum() - PRIOR_STRENGTH * log_weights.sum(), np.concatenate(gradient)

    outputs = labels.shape[1]
    start = np.concatenate([np.zeros(count), np.ones(outputs), np.zeros(outputs)])
    free, rising = [(None, None)], [(0, None)]
    bounds = free * count + rising * outputs + free * outputs
    return np.exp(log_softmax(minimize(loss, start, jac=True, bounds=bounds).x[:count]))
